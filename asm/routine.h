/* How both architectures declare a routine. build.rs defines SYMBOL_SUFFIX from the version. */

#define PASTE_EXPANDED(name, suffix) parkway_##name##suffix
#define PASTE(name, suffix) PASTE_EXPANDED(name, suffix)
#define SYMBOL(name) PASTE(name, SYMBOL_SUFFIX)

/* Hidden, so that a shared library neither exports it nor calls it through the PLT. Each starts a
 * cache line, which takes a cycle or two off a round trip. */
#define ROUTINE(name)                 \
    .p2align 6;                       \
    .globl SYMBOL(name);              \
    .hidden SYMBOL(name);             \
    .type SYMBOL(name), %function;    \
    SYMBOL(name):                     \
    .cfi_startproc

#define END(name)                     \
    .cfi_endproc;                     \
    .size SYMBOL(name), . - SYMBOL(name)

/* Defines a word that holds this address. A label here would cut the routine in two for tools. */
#define PLACE(name)                   \
    .pushsection .data.rel.ro, "aw";  \
    .p2align 3;                       \
    .globl SYMBOL(name);              \
    .hidden SYMBOL(name);             \
    .type SYMBOL(name), %object;      \
    .size SYMBOL(name), 8;            \
    SYMBOL(name): .quad 7f;           \
    .popsection;                      \
    7:

/* Unwind rules that read a link, which is in the register with this DWARF number. The first says
 * that the caller's stack pointer is `offset` past the link's first word (DW_CFA_def_cfa_expression:
 * breg, deref, plus_uconst), and the second that `saved` is its second (DW_CFA_expression: breg). */
#define CFA_BEHIND_LINK(register, offset) .cfi_escape 0x0f, 5, 0x70 + register, 0, 0x06, 0x23, offset
#define SAVED_IN_LINK(saved, register) .cfi_escape 0x10, saved, 2, 0x70 + register, 8

/* Without this section the linker would make the program's stacks executable. */
    .section .note.GNU-stack, "", %progbits
    .text
