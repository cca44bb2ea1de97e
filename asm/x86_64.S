/*
 * The switch for x86_64. docs/switch.md tells the whole story.
 *
 * Every routine is entered from an `asm!` stub in src/switch/stubs.rs, which tells
 * the compiler that all registers are lost but rbx and rbp, the two that it cannot be told about.
 * The compiler spills what is live, and only those two are saved here.
 *
 * A frozen stack, whichever routine froze it:        A fresh one, as `prepare` lays it out:
 *
 *             |  the frames     |                              +-----------------+ 16-aligned
 *     sp + 16 |  where to go on |                              |  in start       |
 *     sp +  8 |  rbp            |                              |  0              |
 *     sp      |  rbx            |                              |  entry function |
 *             +-----------------+                              +-----------------+
 *
 * The two sides of a switch have the same layout, so the unwind rules hold across the one
 * instruction that changes rsp, and rsp points into a real stack at every instruction.
 *
 * There is no .note.gnu.property: these routines do not switch shadow stacks, and a program that
 * links them must not be marked as if they did.
 */

#include "routine.h"

    .intel_syntax noprefix

/* Completes a frozen frame whose address to go on at is already on the stack. */
.macro save_registers
    push rbp
    .cfi_adjust_cfa_offset 8
    .cfi_rel_offset rbp, 0
    push rbx
    .cfi_adjust_cfa_offset 8
    .cfi_rel_offset rbx, 0
.endm

.macro restore_registers
    pop rbx
    .cfi_adjust_cfa_offset -8
    .cfi_restore rbx
    pop rbp
    .cfi_adjust_cfa_offset -8
    .cfi_restore rbp
.endm

/* Unwind rules for code that has just arrived at a frozen frame. */
.macro at_frozen_frame
    .cfi_def_cfa rsp, 24
    .cfi_offset rip, -8
    .cfi_offset rbp, -16
    .cfi_offset rbx, -24
.endm

/*
 * Enters a continuation. Entered by `call` and left by `jmp`, so that the return predictor still
 * holds the resumer's address when `freeze` or `finish` returns there.
 *
 *   rsi  the frozen stack to thaw
 *   rdx  where to store the resumer's frozen stack; passed on
 *   rdi, rcx  passed on
 */
ROUTINE(thaw)
    save_registers
    mov [rdx], rsp
    mov rsp, rsi
    restore_registers
    pop rax
    .cfi_adjust_cfa_offset -8
    .cfi_register rip, rax
    jmp rax
END(thaw)

/*
 * Suspends a continuation. Entered by `jmp` and left by the `ret` that pairs with the call to `thaw`.
 *
 *   rax  where to go on when thawed
 *   rdx  where `thaw` stored the resumer's frozen stack
 *   rdi  passed on
 *
 * The resumer gets the newly frozen stack in rsi.
 */
ROUTINE(freeze)
    .cfi_def_cfa_offset 0
    .cfi_register rip, rax
    push rax
    .cfi_adjust_cfa_offset 8
    .cfi_rel_offset rip, 0
    save_registers
    mov rsi, rsp
    mov rsp, [rdx]
    restore_registers
    ret
END(freeze)

/* As `freeze`, for a continuation that has ended: nothing is saved, and rsi is null. */
ROUTINE(finish)
    .cfi_undefined rip
    xor esi, esi
    mov rsp, [rdx]
    at_frozen_frame
    restore_registers
    ret
END(finish)

/*
 * The trampoline, where `thaw` lands on a fresh stack. rbx holds the entry function, whose
 * arguments are already in place. A `call` would leave the return predictor an address that is
 * never returned to, so the return address is pushed by hand. Backtraces end at it.
 *
 * A fresh frame points past the first instruction, because an unwinder takes the address for a
 * return address and looks up the byte before it.
 */
ROUTINE(start)
    .cfi_undefined rip
    nop
    lea rax, [rip + 1f]
    push rax
    jmp rbx
1:  ud2
END(start)

/*
 * Goes from one thread to another. Entered by `call` and left by `ret`, which is predicted when
 * both threads were frozen from the same place.
 *
 *   rsi  the frozen stack to thaw
 *   rdx  where to store this one
 *   rdi  passed on
 */
ROUTINE(transfer)
    save_registers
    mov [rdx], rsp
    mov rsp, rsi
    restore_registers
    ret
END(transfer)

/*
 * Freezes the caller as `transfer` does, and calls a function on an empty stack. That function
 * returns a frozen stack in rax, which is thawed, and in rdx the word to pass on to it.
 *
 *   rsi  the top of the empty stack
 *   rdx  where to store this one
 *   rcx  the function
 *   rdi  its argument
 */
ROUTINE(launch)
    save_registers
    mov [rdx], rsp
    mov rsp, rsi
    .cfi_def_cfa_offset 0
    .cfi_undefined rip
    .cfi_undefined rbp
    .cfi_undefined rbx
    xor ebp, ebp                /* ends the chain of frame pointers */
    call rcx
    mov rdi, rdx
    mov rsp, rax
    at_frozen_frame
    restore_registers
    ret
END(launch)

/*
 * size_t valgrind_request(const size_t request[6]), an ordinary C function. Valgrind recognises
 * the rotations, which add up to nothing, and answers in rdx. Without it the result is 0.
 */
ROUTINE(valgrind_request)
    mov rax, rdi
    xor edx, edx
    rol rdi, 3
    rol rdi, 13
    rol rdi, 61
    rol rdi, 51
    xchg rbx, rbx
    mov rax, rdx
    ret
END(valgrind_request)
