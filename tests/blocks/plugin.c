/* A library with a thread-local, which loading.rs loads. */
static __thread int counter = 7;

/* Holds the thread-local's address across a call that changes OS thread. */
int count_across(void (*travel)(void)) {
    int *volatile kept = &counter;
    travel();
    *kept += 1;
    return counter;
}
