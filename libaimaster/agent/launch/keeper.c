#include "agent/launch/keeper.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/proc.h"
#include "base/self.h"

#define SOCKET_FD 3
#define KILL_AGAIN_MS 50
#define FILTER_CHECK_MS 10
#define FILTER_MS 500

static void tell(int kind, int value)
{
    struct keeper_message message = {.kind = kind, .value = value};
    send(SOCKET_FD, &message, sizeof message, MSG_NOSIGNAL);
}

static _Noreturn void become_instance(const struct keeper_order *order)
{
    prctl(PR_SET_PTRACER, order->agent); /* under Yama, lets the agent's children take stacks */
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setrlimit(RLIMIT_NOFILE, &order->open_files);
    close(SOCKET_FD);
    for (int number = 1; number < NSIG; number++) {
        signal(number, SIG_DFL);
    }
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    execvpe(order->command[0], order->command, order->environment);
    int error = errno;
    dprintf(STDERR_FILENO, "aimaster: cannot run %s: %s\n", order->command[0], strerror(error));
    _exit(error == ENOENT ? 127 : 126);
}

static bool has_filter(void)
{
    struct processes scan = proc_scan();
    struct processes tree = proc_tree(&scan, getpid());
    bool found = false;
    ARRAY_EACH (process, tree) {
        found |= proc_is_filter(process->pid);
    }
    free(tree.items);
    free(scan.items);
    return found;
}

/* After `exec > >(filter)`, the last output, and so the error, is still on its
 * way when the first process has exited. An order to kill ends the wait. */
static void wait_for_filters(void)
{
    uint64_t deadline_ms = clock_monotonic_ms() + FILTER_MS;
    siginfo_t child;
    while (waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) == 0 && has_filter() &&
           clock_monotonic_ms() < deadline_ms &&
           poll(&(struct pollfd){.fd = SOCKET_FD, .events = POLLIN}, 1, FILTER_CHECK_MS) == 0) {
    }
}

/* Returns false when no child is left. */
static bool reap(pid_t *first)
{
    int status;
    pid_t pid;
    while ((pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0) {
        if (pid == *first) {
            *first = 0;
            wait_for_filters();
            tell(KEEPER_EXITED, WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status));
        }
    }
    return pid == 0;
}

/* Theirs then fall to us in turn. A scan of /proc costs as much as the machine has
 * processes, and every keeper would make one just when a restart waits for it.
 * Returns false if this kernel does not list children. */
static bool kill_children(void)
{
    char list[4096];
    int fd = open("/proc/thread-self/children", O_RDONLY);
    if (fd < 0) {
        return false;
    }
    ssize_t size = read(fd, list, sizeof list - 1);
    close(fd);
    list[size > 0 ? size : 0] = '\0';
    for (char *at = list;;) {
        pid_t child = (pid_t)strtol(at, &at, 10);
        if (child <= 0 || *at != ' ') { /* the last may be cut short */
            return true;
        }
        kill(-child, SIGKILL); /* any group that it leads: at once and race-free */
        kill(child, SIGKILL);
    }
}

/* Anything else on the socket is its end. */
static bool lets_go(void)
{
    if (recv(SOCKET_FD, &(char){0}, 1, MSG_DONTWAIT) != 1) {
        return false;
    }
    prctl(PR_SET_CHILD_SUBREAPER, 0);
    tell(KEEPER_LETS_GO, 0);
    return true;
}

static void watch(pid_t first)
{
    sigset_t child;
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    struct pollfd waits[] = {{.fd = signalfd(-1, &child, SFD_NONBLOCK), .events = POLLIN},
                             {.fd = SOCKET_FD, .events = POLLIN}};
    bool killing = false;
    bool stuck = false; /* a child that is slow to die must not shield its own */
    while (reap(&first)) {
        if (killing && first > 0) {
            kill(-first, SIGKILL);
        }
        if (killing && (!kill_children() || stuck)) {
            proc_signal_descendants(getpid(), SIGKILL);
        }
        stuck = poll(waits, killing ? 1 : 2, killing || waits[0].fd < 0 ? KILL_AGAIN_MS : -1) == 0;
        killing = killing || (waits[1].revents != 0 && !lets_go());
        struct signalfd_siginfo signals[8];
        while (read(waits[0].fd, signals, sizeof signals) > 0) {
        }
    }
}

static void become_keeper(int socket, const char *instance)
{
    setsid();
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    dup2(socket, SOCKET_FD);
    closefrom(SOCKET_FD + 1);
    self_retitle("aim-keeper", instance);
}

/* Every signal stays blocked: only SIGKILL ends a keeper before its time. */
static _Noreturn void keep(const struct keeper_order *order, int socket)
{
    dup2(order->output[0], STDOUT_FILENO);
    dup2(order->output[1], STDERR_FILENO);
    become_keeper(socket, order->instance);
    pid_t first = fork();
    if (first == 0) {
        become_instance(order);
    }
    if (first < 0) {
        dprintf(STDERR_FILENO, "aimaster: cannot start a process: %s\n", strerror(errno));
        tell(KEEPER_EXITED, 126);
        _exit(0);
    }
    close(STDOUT_FILENO);
    close(STDERR_FILENO);
    tell(KEEPER_STARTED, first);
    watch(first);
    _exit(0);
}

pid_t keeper_start(const struct keeper_order *order, int *socket)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
        return -1;
    }
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t pid = fork();
    if (pid == 0) {
        keep(order, ends[1]);
    }
    int error = errno;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    close(ends[1]);
    if (pid < 0) {
        close(ends[0]);
    } else {
        *socket = ends[0];
    }
    errno = error;
    return pid;
}

void keeper_let_go(int socket)
{
    send(socket, "", 1, MSG_NOSIGNAL | MSG_DONTWAIT);
}

void keeper_adopt(int socket, pid_t first, const char *instance)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    signal(SIGCHLD, SIG_DFL); /* an import may have ignored it, and there would be no status */
    become_keeper(socket, instance);
    tell(KEEPER_STARTED, first);
    dprintf(STDOUT_FILENO, "go");
    close(STDOUT_FILENO);
    close(STDERR_FILENO);
    watch(first);
    _exit(0);
}
