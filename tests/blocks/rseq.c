/* A library that trusts its rseq area if glibc says, as it is loaded, that threads have one. */
extern const long __rseq_offset __attribute__((weak));
extern const unsigned __rseq_size __attribute__((weak));

static int trusts;

__attribute__((constructor)) static void look(void) { trusts = &__rseq_size && __rseq_size; }

/* A sequence starts again until the area's first two words, which both name the CPU, agree. */
int sequence_ends(void) {
    if (!trusts) return 1;
    volatile unsigned *cpu = (void *)((char *)__builtin_thread_pointer() + __rseq_offset);
    for (int tries = 0; tries < 1000; tries++)
        if (cpu[0] == cpu[1]) return 1;
    return 0;
}
