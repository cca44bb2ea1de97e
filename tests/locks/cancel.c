#include <pthread.h>
#include <semaphore.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t never = PTHREAD_COND_INITIALIZER;
static sem_t empty;

static void unlock(void *unused) { pthread_mutex_unlock(&mutex); }

static void *wait_for_ever(void *semaphore) {
    pthread_mutex_lock(&mutex);
    pthread_cleanup_push(unlock, 0);
    for (;;) semaphore ? sem_wait(semaphore) : pthread_cond_wait(&never, &mutex);
    pthread_cleanup_pop(0);
}

/* Whether a thread that is cancelled in its wait ends, having run its cleanup. */
int cancel(int on_semaphore) {
    pthread_t thread;
    void *result;
    sem_init(&empty, 0, 0);
    pthread_create(&thread, 0, wait_for_ever, on_semaphore ? &empty : 0);
    pthread_cancel(thread);
    pthread_join(thread, &result);
    return result == PTHREAD_CANCELED && !pthread_mutex_trylock(&mutex) && !pthread_mutex_unlock(&mutex);
}
