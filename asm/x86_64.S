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
 *     sp +  8 |  rbp            |                              |  the link       |
 *     sp      |  rbx            |                              |  entry function |
 *             +-----------------+                              +-----------------+
 *
 * The unwind rules are exact, and rsp points into a real stack, at every instruction.
 *
 * A continuation's *link* is two words in the shape of a frame record. The first points at the rbp
 * in its resumer's frozen frame, which is a frame record too. The second is `resumed`, a place in
 * `thaw`. So a chain of frame pointers runs through the link into the resumer.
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

/* Thaws the resumer, whose link is in rdx. Its rbx lies in the red zone, which signals leave alone. */
.macro return_to_resumer
    mov rsp, [rdx]
    at_frozen_frame
    .cfi_def_cfa_offset 16
    mov rbx, [rsp - 8]
    .cfi_restore rbx
    pop rbp
    .cfi_def_cfa_offset 8
    .cfi_restore rbp
    ret
.endm

/*
 * Enters a continuation. Entered by `call` and left by `jmp`, so that the return predictor still
 * holds the resumer's address when `freeze` or `finish` returns there.
 *
 *   rsi  the frozen stack to thaw
 *   rdx  the link, which is pointed at the resumer; passed on
 *   rdi, rcx  passed on
 */
ROUTINE(thaw)
    push rbp
    .cfi_adjust_cfa_offset 8
    .cfi_rel_offset rbp, 0
    mov [rdx], rsp
PLACE(resumed)
    push rbx
    .cfi_adjust_cfa_offset 8
    .cfi_rel_offset rbx, 0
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
 *   rdx  the link; passed on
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
    return_to_resumer
END(freeze)

/* As `freeze`, for a continuation that has ended: nothing is saved, and rsi is null. */
ROUTINE(finish)
    at_frozen_frame
    CFA_BEHIND_LINK(1 /* rdx */, 16)
    xor esi, esi
    return_to_resumer
END(finish)

/*
 * The trampoline, where `thaw` lands on a fresh stack. rbx holds the entry function, whose
 * arguments are already in place. A `call` would leave the return predictor an address that is
 * never returned to, so the return address is pushed by hand.
 *
 * rbp holds the link, and the unwind rules follow it: the caller is `thaw`, at `resumed`, on the
 * resumer's stack. gdb lets a caller lie at a lower address only if it is past a signal frame.
 *
 * A fresh frame points past the first instruction, because an unwinder takes the address for a
 * return address and looks up the byte before it.
 */
ROUTINE(start)
    .cfi_signal_frame
    CFA_BEHIND_LINK(6 /* rbp */, 0)
    SAVED_IN_LINK(16 /* rip */, 6)
    .cfi_offset rbp, 0
    .cfi_offset rbx, -8
    nop
    lea rax, [rip + 1f]
    push rax
    jmp rbx
1:
PLACE(start_return)
    ud2
END(start)

/* `start`, for a stack whose frames have been abandoned. They may have left the x87 registers in use,
 * or the direction flag set. */
ROUTINE(restart)
    .cfi_undefined rip
    cld
    emms
    jmp SYMBOL(start)
END(restart)

/*
 * void call_on(void *argument, void *top, void function(void *)), an ordinary C function. It calls
 * the function on the stack below `top`. It is a signal frame for the reason that `start` is.
 */
ROUTINE(call_on)
    .cfi_signal_frame
    push rbp
    .cfi_adjust_cfa_offset 8
    .cfi_rel_offset rbp, 0
    mov rbp, rsp
    .cfi_def_cfa_register rbp
    mov rsp, rsi
    call rdx
    mov rsp, rbp
    pop rbp
    .cfi_def_cfa rsp, 8
    .cfi_restore rbp
    ret
END(call_on)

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
