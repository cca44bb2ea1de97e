/*
 * The switch for aarch64. x86_64.S explains each routine; this file says only what differs.
 *
 * The stubs declare every register lost, d8 to d15 too, but x19 and x29.
 *
 * A frozen stack:                                    A fresh one:
 *
 *             |  the frames     |                              +-----------------+ 16-aligned
 *     sp + 24 |  where to go on |                              |  in start       |
 *     sp + 16 |  x29            |                              |  the link       |
 *     sp +  8 |  padding        |                              |  padding        |
 *     sp      |  x19            |                              |  entry function |
 *             +-----------------+                              +-----------------+
 *
 * x0 to x3 have the roles of rdi, rsi, rdx and rcx. The address to go on at is always in x30.
 *
 * Code that uses SME may leave its ZA registers live across a call, with TPIDR2_EL0 saying where to
 * save them if the callee needs them. That register belongs to the OS thread, so each routine that
 * freezes a stack makes the save, as the procedure call standard has `setjmp` and its kin do.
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

/* A routine that uses this ends with `save_za_out_of_line`. */
.macro save_registers
    str x19, [sp, -32]!
    .cfi_def_cfa_offset 32
    stp x29, x30, [sp, 16]
    at_frozen_frame
    adrp x9, has_sme
    ldrb w9, [x9, :lo12:has_sme]
    cbnz w9, 8f
9:
.endm

.macro save_za_out_of_line
    at_frozen_frame
8:  bl SYMBOL(save_za)
    b 9b
.endm

.macro restore_registers
    ldp x29, x30, [sp, 16]
    ldr x19, [sp], 32
    .cfi_def_cfa_offset 0
    .cfi_restore x19
    .cfi_restore x29
    .cfi_restore x30
.endm

.macro return_to_resumer
    ldr x9, [x2]
    sub sp, x9, 16
    at_frozen_frame
    restore_registers
    ret
.endm

/* Leaves by `br`, so the stub that froze the stack has a landing pad where it goes on. */
ROUTINE(thaw)
    BTI_C
    save_registers
    add x9, sp, 16
PLACE(resumed)
    str x9, [x2]
    mov sp, x1
    restore_registers
    br x30
    save_za_out_of_line
END(thaw)

ROUTINE(freeze)
    BTI_C
    save_registers
    mov x1, sp
    return_to_resumer
    save_za_out_of_line
END(freeze)

ROUTINE(finish)
    at_frozen_frame
    CFA_BEHIND_LINK(2, 16)
    BTI_C
    mov x1, xzr
    return_to_resumer
END(finish)

/* Branches through x16, since a function's landing pad accepts a jump only from x16 or x17. */
ROUTINE(start)
    .cfi_signal_frame
    .cfi_escape 0x0f, 5, 0x70 + 29, 0, 0x06, 0x40, 0x1c /* as CFA_BEHIND_LINK, less 16 */
    SAVED_IN_LINK(30, 29)
    nop
    BTI_J
    adr x30, 1f
    mov x16, x19
    br x16
1:
PLACE(start_return)
    brk 1
END(start)

ROUTINE(call_on)
    .cfi_signal_frame
    BTI_C
    stp x29, x30, [sp, -16]!
    .cfi_def_cfa_offset 16
    .cfi_offset x30, -8
    .cfi_offset x29, -16
    mov x29, sp
    .cfi_def_cfa_register x29
    mov sp, x1
    blr x2
    mov sp, x29
    ldp x29, x30, [sp], 16
    .cfi_def_cfa sp, 0
    .cfi_restore x29
    .cfi_restore x30
    ret
END(call_on)

ROUTINE(transfer)
    BTI_C
    save_registers
    mov x9, sp
    str x9, [x2]
    mov sp, x1
    restore_registers
    ret
    save_za_out_of_line
END(transfer)

/* The function returns the frozen stack in x0 and the word to pass on in x1. */
ROUTINE(launch)
    BTI_C
    save_registers
    mov x9, sp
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
    save_za_out_of_line
END(launch)

/* SME's register and instructions, spelled for assemblers that do not know them. */
#define TPIDR2_EL0 S3_3_C13_C0_5
#define STR_ZA_W12_TO_X10 .inst 0xe1200140
#define ADDSVL_X10_1 .inst 0x042a582a
#define SMSTOP_ZA .inst 0xd503447f
#define SMSTOP .inst 0xd503467f

/* Makes the save that TPIDR2_EL0 asks for, if any, and turns ZA off. The register points at the
 * buffer's address, a 16-bit count of rows, and six bytes that are zero unless the format is one
 * from the future. It changes only x9 to x12 and the flags. */
ROUTINE(save_za)
    BTI_C
    mrs x9, TPIDR2_EL0
    cbz x9, 3f
    ldp x10, x11, [x9]
    lsr x12, x11, 16
    cbnz x12, 4f
    cbz x10, 2f
1:  cmp w12, w11
    b.hs 2f
    STR_ZA_W12_TO_X10
    ADDSVL_X10_1
    add w12, w12, 1
    b 1b
2:  msr TPIDR2_EL0, xzr
    SMSTOP_ZA
3:  ret
4:  brk 1
END(save_za)

/* `start`, for a stack whose frames have been abandoned, and with them any use of SME. */
ROUTINE(restart)
    .cfi_undefined x30
    hint 38                     /* bti jc, since the fault may have been that of a branch */
    adrp x9, has_sme
    ldrb w9, [x9, :lo12:has_sme]
    cbz w9, 1f
    msr TPIDR2_EL0, xzr
    SMSTOP
1:  b SYMBOL(start)
END(restart)

/* Runs as the program is loaded, before the constructors of users' code. */
ROUTINE(find_sme)
    BTI_C
    stp x29, x30, [sp, -16]!
    .cfi_def_cfa_offset 16
    .cfi_offset x30, -8
    .cfi_offset x29, -16
    mov x0, 26                  /* AT_HWCAP2 */
    bl getauxval
    ubfx x0, x0, 23, 1          /* HWCAP2_SME */
    adrp x9, has_sme
    strb w0, [x9, :lo12:has_sme]
    ldp x29, x30, [sp], 16
    .cfi_def_cfa_offset 0
    .cfi_restore x29
    .cfi_restore x30
    ret
END(find_sme)

    .pushsection .init_array.00090, "aw", %init_array
    .p2align 3
    .quad SYMBOL(find_sme)
    .popsection
    .lcomm has_sme, 1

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
