/*
 * The switch for aarch64. x86_64.S explains each routine; this file says only what differs.
 *
 * The stubs declare every register lost, d8 to d15 too, but x19 and x29.
 *
 * A frozen stack:                                    A fresh one:
 *
 *             |  the frames     |                              +-----------------+ 16-aligned
 *     sp + 24 |  where to go on |                              |  in start       |
 *     sp + 16 |  x29            |                              |  0              |
 *     sp +  8 |  padding        |                              |  padding        |
 *     sp      |  x19            |                              |  entry function |
 *             +-----------------+                              +-----------------+
 *
 * x0 to x3 have the roles of rdi, rsi, rdx and rcx. The address to go on at is always in x30.
 */

#include "routine.h"

/* Landing pads, spelled as the hints that they are to assemblers and processors without BTI. A
 * routine needs one even if it is only branched to directly: the linker may add a veneer. */
#define BTI_C hint 34
#define BTI_J hint 36

.macro at_frozen_frame
    .cfi_def_cfa sp, 32
    .cfi_offset x30, -8
    .cfi_offset x29, -16
    .cfi_offset x19, -32
.endm

/* Leaves the frozen stack's pointer in x9, since sp itself cannot be stored. */
.macro save_registers
    str x19, [sp, -32]!
    .cfi_def_cfa_offset 32
    stp x29, x30, [sp, 16]
    at_frozen_frame
    mov x9, sp
.endm

.macro restore_registers
    ldp x29, x30, [sp, 16]
    ldr x19, [sp], 32
    .cfi_def_cfa_offset 0
    .cfi_restore x19
    .cfi_restore x29
    .cfi_restore x30
.endm

/* Leaves by `br`, so the stub that froze the stack has a landing pad where it goes on. */
ROUTINE(thaw)
    BTI_C
    save_registers
    str x9, [x2]
    mov sp, x1
    restore_registers
    br x30
END(thaw)

ROUTINE(freeze)
    BTI_C
    save_registers
    mov x1, x9
    ldr x9, [x2]
    mov sp, x9
    restore_registers
    ret
END(freeze)

ROUTINE(finish)
    .cfi_undefined x30
    BTI_C
    mov x1, xzr
    ldr x9, [x2]
    mov sp, x9
    at_frozen_frame
    restore_registers
    ret
END(finish)

/* Branches through x16, since a function's landing pad accepts a jump only from x16 or x17. */
ROUTINE(start)
    .cfi_undefined x30
    nop
    BTI_J
    adr x30, 1f
    mov x16, x19
    br x16
1:  brk 1
END(start)

ROUTINE(transfer)
    BTI_C
    save_registers
    str x9, [x2]
    mov sp, x1
    restore_registers
    ret
END(transfer)

/* The function returns the frozen stack in x0 and the word to pass on in x1. */
ROUTINE(launch)
    BTI_C
    save_registers
    str x9, [x2]
    mov sp, x1
    .cfi_def_cfa_offset 0
    .cfi_undefined x30
    .cfi_undefined x29
    .cfi_undefined x19
    mov x29, xzr
    blr x3
    mov sp, x0
    at_frozen_frame
    mov x0, x1
    restore_registers
    ret
END(launch)

/* Valgrind takes the request in x4 and answers in x3. */
ROUTINE(valgrind_request)
    BTI_C
    mov x4, x0
    mov x3, xzr
    ror x12, x12, 3
    ror x12, x12, 13
    ror x12, x12, 51
    ror x12, x12, 61
    orr x10, x10, x10
    mov x0, x3
    ret
END(valgrind_request)

/* Claims BTI and nothing else: return addresses are not signed here, and a guarded control stack
 * is not switched. */
    .section .note.gnu.property, "a"
    .p2align 3
    .long 4                     /* size of the name */
    .long 16                    /* size of the property */
    .long 5                     /* NT_GNU_PROPERTY_TYPE_0 */
    .asciz "GNU"
    .long 0xc0000000            /* GNU_PROPERTY_AARCH64_FEATURE_1_AND */
    .long 4                     /* size of its value */
    .long 1                     /* GNU_PROPERTY_AARCH64_FEATURE_1_BTI */
    .long 0
