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

/* Without this section the linker would make the program's stacks executable. */
    .section .note.GNU-stack, "", %progbits
    .text
