#define _GNU_SOURCE
#include <poll.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* Sleeps in a call that would unmount its parent, and exits. */
static int child(void *unused) {
    struct timespec nap = {0, 5000000};
    nanosleep(&nap, 0);
    sched_yield();
    _exit(9);
}

int start_child(int way) {
    static char stack[1 << 18] __attribute__((aligned(16)));
    int id = -1;
    switch (way) {
    case 0: id = vfork(); break;
    case 1: id = _Fork(); break;
    case 2: id = syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0); break;
    case 3: return clone(child, stack + sizeof stack, SIGCHLD, 0);
    case 4: return clone(child, stack + sizeof stack, SIGCHLD | CLONE_VM | CLONE_VFORK, 0);
    }
    return id == 0 ? child(0) : id;
}

static sigjmp_buf outside;
static void (*in_handler)(void);

static void jump_out(int number) { siglongjmp(outside, 1); }

static void raise_another(int number) { raise(SIGUSR2); }

static void jump_within(int number) {
    if (!sigsetjmp(outside, 1)) raise(SIGUSR2);
    in_handler();
}

/* A jump out of one handler, out of two, and from an inner one to an outer one that calls back. */
int jump(int way, int flags, void (*callback)(void)) {
    void (*handlers[])(int) = {jump_out, raise_another, jump_within};
    in_handler = callback;
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handlers[way], .sa_flags = flags}, 0);
    sigaction(SIGUSR2, &(struct sigaction){.sa_handler = jump_out, .sa_flags = flags}, 0);
    if (sigsetjmp(outside, 1)) return 1;
    raise(SIGUSR1);
    return 0;
}

/* Waits in one of four calls until a handler jumps out. A read needs a descriptor that stays empty. */
int wait_for_jump(int way, int flags, int fd) {
    char byte;
    sigaction(SIGUSR2, &(struct sigaction){.sa_handler = jump_out, .sa_flags = flags}, 0);
    if (sigsetjmp(outside, 1)) return 1;
    switch (way) {
    case 0: read(fd, &byte, 1); break;
    case 1: recv(fd, &byte, 1, 0); break;
    case 2: poll(&(struct pollfd){fd, POLLIN}, 1, 3600000); break;
    case 3: sleep(3600); break;
    }
    return 0;
}
