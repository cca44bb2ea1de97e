/* Each case is given a function that says whether its caller is a virtual thread. */
#define _GNU_SOURCE
#include <assert.h>
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <threads.h>
#include <unistd.h>

#define OK(call) assert((call) == 0)

typedef int ask(void);

static pthread_t start(const pthread_attr_t *attributes, void *routine(void *), void *argument) {
    pthread_t thread;
    OK(pthread_create(&thread, attributes, routine, argument));
    return thread;
}

static void *join(pthread_t thread) {
    void *value;
    OK(pthread_join(thread, &value));
    return value;
}

static void await(sem_t *semaphore) {
    while (sem_wait(semaphore)) assert(errno == EINTR);
}

static void *wait_for(void *semaphore) {
    await(semaphore);
    return semaphore;
}

static void *kind(void *is_virtual) { return (void *)(long)((ask *)is_virtual)(); }

static void *own_id(void *stored) {
    assert(pthread_equal(pthread_self(), *(pthread_t *)stored));
    assert(pthread_join(pthread_self(), NULL) == EDEADLK);
    return NULL;
}

void identity(ask *is_virtual) {
    pthread_t threads[50];
    assert(join(start(NULL, kind, is_virtual)) == kind(is_virtual));
    /* An id is not used again until its thread has been joined, even if that has ended. */
    for (int i = 0; i < 50; i++) {
        OK(pthread_create(&threads[i], NULL, own_id, &threads[i]));
        usleep(100);
        for (int j = 0; j < i; j++) assert(!pthread_equal(threads[i], threads[j]));
    }
    for (int i = 0; i < 50; i++) OK(pthread_join(threads[i], NULL));
}

static struct timespec from_now(clockid_t clock, long milliseconds) {
    struct timespec time;
    OK(clock_gettime(clock, &time));
    long nanoseconds = time.tv_nsec + milliseconds * 1000000;
    return (struct timespec){time.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
}

void joining(ask *is_virtual) {
    sem_t go;
    void *value = NULL;
    sem_init(&go, 0, 0);
    pthread_t thread = start(NULL, wait_for, &go);
    assert(pthread_tryjoin_np(thread, &value) == EBUSY);
    struct timespec end = from_now(CLOCK_REALTIME, 5), before_1970 = {-1, 0};
    assert(pthread_timedjoin_np(thread, &value, &end) == ETIMEDOUT);
    assert(pthread_timedjoin_np(thread, &value, &before_1970) == ETIMEDOUT);
    end = from_now(CLOCK_MONOTONIC, 5);
    assert(pthread_clockjoin_np(thread, &value, CLOCK_MONOTONIC, &end) == ETIMEDOUT);
    struct timespec now = from_now(CLOCK_MONOTONIC, 0);
    assert(now.tv_sec > end.tv_sec || now.tv_sec == end.tv_sec && now.tv_nsec >= end.tv_nsec);
    assert(pthread_clockjoin_np(thread, &value, CLOCK_PROCESS_CPUTIME_ID, &end) == EINVAL);
    assert(value == NULL);

    sem_post(&go);
    end = from_now(CLOCK_REALTIME, 3600000);
    OK(pthread_timedjoin_np(thread, &value, &end));
    assert(value == &go);

    thread = start(NULL, kind, is_virtual);
    while (pthread_tryjoin_np(thread, &value) == EBUSY) usleep(100);
    assert(value == kind(is_virtual));
}

/* The thread and its creator take turns. */
struct turns {
    sem_t ready, go, done;
    int detaches;
};

static void *take_turns(void *argument) {
    struct turns *turns = argument;
    if (turns->detaches) OK(pthread_detach(pthread_self()));
    sem_post(&turns->ready);
    await(&turns->go);
    sem_post(&turns->done);
    return NULL;
}

static pthread_t start_turns(const pthread_attr_t *attributes, struct turns *turns, int detaches) {
    sem_init(&turns->ready, 0, 0), sem_init(&turns->go, 0, 0), sem_init(&turns->done, 0, 0);
    turns->detaches = detaches;
    pthread_t thread = start(attributes, take_turns, turns);
    await(&turns->ready);
    return thread;
}

void detaching(ask *is_virtual) {
    pthread_attr_t detached;
    struct turns turns;
    pthread_attr_init(&detached);
    OK(pthread_attr_setdetachstate(&detached, PTHREAD_CREATE_DETACHED));
    for (int way = 0; way < 3; way++) {
        pthread_t thread = start_turns(way == 0 ? &detached : NULL, &turns, way == 1);
        if (way == 2) OK(pthread_detach(thread));
        assert(pthread_join(thread, NULL) == EINVAL);
        assert(pthread_detach(thread) == EINVAL);
        sem_post(&turns.go);
        await(&turns.done);
    }
}

static pthread_key_t key;
static __thread char *trail;

static void note(void *letter) {
    usleep(100);
    strcat(trail, letter);
}

static void leave(void) {
    pthread_cleanup_push(note, "a");
    pthread_exit(trail);
    pthread_cleanup_pop(0);
}

static void *exit_from_below(void *buffer) {
    int state;
    OK(pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state));
    assert(state == PTHREAD_CANCEL_ENABLE && !pthread_getspecific(key));
    trail = buffer;
    OK(pthread_setspecific(key, "c"));
    pthread_cleanup_push(note, "b");
    leave();
    pthread_cleanup_pop(0);
    abort();
}

void exiting(ask *is_virtual) {
    OK(pthread_key_create(&key, note));
    for (int i = 0; i < 100; i++) {
        char buffer[8] = "";
        assert(join(start(NULL, exit_from_below, buffer)) == buffer);
        OK(strcmp(buffer, "abc"));
    }
    OK(pthread_key_delete(key));
}

static void *stack_size(void *unused) {
    pthread_attr_t own;
    void *bottom;
    size_t size;
    OK(pthread_getattr_np(pthread_self(), &own));
    OK(pthread_attr_getstack(&own, &bottom, &size));
    assert((char *)&size > (char *)bottom && (char *)&size < (char *)bottom + size);
    pthread_attr_destroy(&own);
    return (void *)size;
}

void attributes(ask *is_virtual) {
    pthread_attr_t attributes[5];
    size_t size;
    for (int i = 0; i < 5; i++) pthread_attr_init(&attributes[i]);
    OK(pthread_attr_getstacksize(&attributes[0], &size));
    assert((size_t)join(start(NULL, stack_size, NULL)) >= size);
    OK(pthread_attr_setstacksize(&attributes[0], 24 << 20));
    assert((size_t)join(start(&attributes[0], stack_size, NULL)) >= 24 << 20);
    assert(join(start(&attributes[0], kind, is_virtual)) == kind(is_virtual));

    cpu_set_t cpus;
    sigset_t signals;
    void *stack = aligned_alloc(1 << 16, 1 << 20);
    OK(sched_getaffinity(0, sizeof cpus, &cpus));
    sigemptyset(&signals);
    OK(pthread_attr_setstack(&attributes[1], stack, 1 << 20));
    OK(pthread_attr_setaffinity_np(&attributes[2], sizeof cpus, &cpus));
    OK(pthread_attr_setguardsize(&attributes[3], 1 << 20));
    OK(pthread_attr_setsigmask_np(&attributes[4], &signals));
    for (int i = 1; i < 5; i++) assert(!join(start(&attributes[i], kind, is_virtual)));
    for (int i = 0; i < 5; i++) pthread_attr_destroy(&attributes[i]);
    free(stack);

    /* Real-time scheduling may be refused, but is not ignored. */
    pthread_t thread;
    pthread_attr_init(&attributes[0]);
    OK(pthread_attr_setinheritsched(&attributes[0], PTHREAD_EXPLICIT_SCHED));
    OK(pthread_attr_setschedpolicy(&attributes[0], SCHED_RR));
    OK(pthread_attr_setschedparam(&attributes[0], &(struct sched_param){1}));
    int status = pthread_create(&thread, &attributes[0], kind, is_virtual);
    assert(status == EPERM || status == 0 && !join(thread));
}

static _Atomic pthread_t signalled;

static void record(int signal) { signalled = pthread_self(); }

void names_and_signals(ask *is_virtual) {
    struct turns turns;
    char name[16];
    signalled = 0;
    signal(SIGUSR2, record);
    pthread_t thread = start_turns(NULL, &turns, 0);
    OK(pthread_setname_np(thread, "worker"));
    OK(pthread_getname_np(thread, name, sizeof name));
    OK(strcmp(name, "worker"));
    OK(pthread_kill(thread, 0));
    OK(pthread_kill(thread, SIGUSR2));
    while (!signalled) usleep(100);
    assert(pthread_equal(signalled, thread));
    sem_post(&turns.go);
    join(thread);
}

static int negative_kind(void *is_virtual) {
    OK(thrd_sleep(&(struct timespec){0, 100000}, NULL));
    thrd_yield();
    return -1 - ((ask *)is_virtual)();
}

static int exit_early(void *stored) {
    assert(thrd_equal(thrd_current(), *(thrd_t *)stored));
    thrd_exit(-42);
}

void c11(ask *is_virtual) {
    thrd_t thread;
    int value;
    assert(thrd_create(&thread, negative_kind, is_virtual) == thrd_success);
    assert(thrd_join(thread, &value) == thrd_success && value == -1 - is_virtual());
    assert(thrd_create(&thread, exit_early, &thread) == thrd_success);
    assert(thrd_join(thread, &value) == thrd_success && value == -42);
    assert(thrd_create(&thread, negative_kind, is_virtual) == thrd_success);
    assert(thrd_detach(thread) == thrd_success);
}

static void *join_another(void *thread) { return join(*(pthread_t *)thread); }

void cancelling(ask *is_virtual) {
    sem_t never;
    sem_init(&never, 0, 0);
    pthread_t waiter = start(NULL, wait_for, &never), joiner = start(NULL, join_another, &waiter);
    OK(pthread_cancel(joiner));
    assert(join(joiner) == PTHREAD_CANCELED);
    OK(pthread_cancel(waiter));
    assert(join(waiter) == PTHREAD_CANCELED);
}
