/* Processes to take stacks of. Each prints "ready" once it is in place. */
#include <errno.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static volatile sig_atomic_t signals;
static volatile sig_atomic_t ended;

static void ready(void)
{
    puts("ready");
    fflush(stdout);
}

static void sleep_for_ever(void)
{
    ready();
    while (!ended) {
        pause();
    }
}

static void spin_for_ever(void)
{
    ready();
    while (!ended) {
    }
}

static void *idle_in_pool(void *unused)
{
    while (!ended) {
        pause();
    }
    return unused;
}

static int hold_parent(void *unused)
{
    (void)unused;
    char byte;
    return (int)read(STDIN_FILENO, &byte, 1);
}

/* The parent of a vfork is in state D until its child ends. */
static void wait_in_kernel(void)
{
    static _Alignas(16) char stack[65536];
    ready();
    clone(hold_parent, stack + sizeof stack, CLONE_VFORK | SIGCHLD, NULL);
}

static void count_signal(int number)
{
    signals += number != SIGTERM;
    ended |= number == SIGTERM;
}

/* Signals are blocked here, so only a stop could interrupt the wait. */
static void *poll_and_work(void *interruptions)
{
    int poller = epoll_create1(0);
    while (!ended) {
        struct epoll_event event;
        *(int *)interruptions += epoll_wait(poller, &event, 1, 1) < 0;
        for (volatile int i = 0; i < 100000; i++) {
        }
    }
    return NULL;
}

/* Sends itself signals until SIGTERM, then says what went wrong. */
static void stay_healthy(void)
{
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    int interruptions = 0;
    pthread_t thread;
    pthread_create(&thread, NULL, poll_and_work, &interruptions);
    signal(SIGRTMIN, count_signal);
    signal(SIGTERM, count_signal);
    pthread_sigmask(SIG_UNBLOCK, &all, NULL);
    ready();
    int sent = 0;
    while (!ended) {
        sent += raise(SIGRTMIN) == 0;
    }
    pthread_join(thread, NULL);
    printf("lost %d interrupted %d\n", sent - signals, interruptions);
}

/* A stop would make this write return with only a pipeful written. */
static void write_much(void)
{
    static char bytes[1 << 20];
    ready();
    fprintf(stderr, "wrote %zd\n", write(STDOUT_FILENO, bytes, sizeof bytes));
}

static void filter_ptrace(void)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ptrace, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, filter});
}

int main(int argc, char **argv)
{
    const char *mode = argc > 1 ? argv[1] : "";
    /* Under Yama, this lets the test's other children trace us. */
    prctl(PR_SET_PTRACER, getppid());
    if (strcmp(mode, "sleep") == 0) {
        for (int i = 0; i < 20; i++) {
            pthread_t thread;
            pthread_create(&thread, NULL, idle_in_pool, NULL);
        }
        sleep_for_ever();
    } else if (strcmp(mode, "spin") == 0) {
        spin_for_ever();
    } else if (strcmp(mode, "kernel") == 0) {
        wait_in_kernel();
    } else if (strcmp(mode, "healthy") == 0) {
        stay_healthy();
    } else if (strcmp(mode, "write") == 0) {
        write_much();
    } else if (strcmp(mode, "private") == 0) {
        prctl(PR_SET_DUMPABLE, 0);
        sleep_for_ever();
    } else if (strcmp(mode, "without-ptrace") == 0 && argc > 2) {
        filter_ptrace();
        return execv(argv[2], argv + 2);
    } else if (strcmp(mode, "without-capability") == 0 && argc > 2) {
        prctl(PR_CAPBSET_DROP, CAP_SYS_PTRACE);
        return execv(argv[2], argv + 2);
    } else {
        return 2;
    }
    return 0;
}
