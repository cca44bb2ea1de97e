/* A library to preload. It counts the OS threads that start, and can have calloc fail. With
   STAMP_THREADS set, it also plays a glibc that keeps a number of each thread's own in a word of the
   descriptor that was padding. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

static long started;

long threads_started(void) { return __atomic_load_n(&started, __ATOMIC_SEQ_CST); }

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*routine)(void *),
                   void *argument) {
    /* Once, since it waits for any constructor. The first call comes before there are two threads. */
    static __typeof__(&pthread_create) next;
    if (!next) next = dlsym(RTLD_NEXT, "pthread_create");
    long number = __atomic_add_fetch(&started, 1, __ATOMIC_SEQ_CST);
    int status = next(thread, attributes, routine, argument), state = PTHREAD_CREATE_JOINABLE;
    if (attributes) pthread_attr_getdetachstate(attributes, &state);
    if (status == 0 && state == PTHREAD_CREATE_JOINABLE && getenv("STAMP_THREADS"))
        ((long *)*thread)[7] = 16 * number;
    return status;
}

/* How many more tables of thread-locals the loader may allocate, if that is not negative. */
static long tables_left = -1;

void limit_tables(long count) { __atomic_store_n(&tables_left, count, __ATOMIC_SEQ_CST); }

void *__libc_calloc(size_t count, size_t size);

void *calloc(size_t count, size_t size) {
    long left = __atomic_load_n(&tables_left, __ATOMIC_SEQ_CST);
    if (size == 16 && left == 0) return errno = ENOMEM, NULL;
    if (size == 16 && left > 0) limit_tables(left - 1);
    return __libc_calloc(count, size);
}
