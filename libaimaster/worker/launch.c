/* fork would copy the page tables of a huge process and run its atfork handlers. posix_spawn would
 * give the host a child and a SIGCHLD. So two clones share its memory while the calling thread
 * waits. The first has no exit signal, which hides it from wait(). It starts the second, which
 * becomes the agent, and then exits so that the agent is no child of the host. */
#include "launch.h"

#include "page.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#ifndef SYS_close_range
#define SYS_close_range 436
#endif

/* A sanitizer does not know the stacks that the clones run on. */
#define IN_CLONE __attribute__((no_sanitize("address")))

enum { STACK_SIZE = 128 * 1024, BACKLOG = 4096 };

struct launch {
    const char *argv[4];
    char **environment;
    char *stacks;
    int listener;
    int error;
};

/* Uses /proc/self/maps, since the loader's path for this library may be relative to a directory
 * that the host has since left. */
char *launch_find_program(void)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps) {
        return NULL;
    }
    uintptr_t here = (uintptr_t)launch_find_program;
    char *line = NULL;
    char *program = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, maps) > 0) {
        char *rest;
        uintptr_t start = strtoumax(line, &rest, 16);
        char *path = strchr(line, '/');
        if (path && start <= here && here < strtoumax(rest + 1, NULL, 16)) {
            *strrchr(path, '/') = '\0';
            if (asprintf(&program, "%s/../bin/aimaster", path) < 0) {
                program = NULL;
            }
            break;
        }
    }
    free(line);
    fclose(maps);
    if (program && access(program, X_OK) != 0) {
        free(program);
        return NULL;
    }
    return program;
}

/* close_range came with Linux 5.9, and some containers forbid it. */
IN_CLONE static void close_from(int first)
{
    if (syscall(SYS_close_range, first, ~0U, 0) == 0) {
        return;
    }
    int directory = open("/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    _Alignas(struct dirent64) char entries[4096];
    long size;
    while ((size = syscall(SYS_getdents64, directory, entries, sizeof entries)) > 0) {
        for (long at = 0; at < size;) {
            const struct dirent64 *entry = (const struct dirent64 *)(entries + at);
            int fd = (int)strtol(entry->d_name, NULL, 10);
            if (fd >= first && fd != directory) {
                close(fd);
            }
            at += entry->d_reclen;
        }
    }
}

IN_CLONE static int arrange_descriptors(int listener)
{
    if (dup2(listener, PAGE_AGENT_LISTENER) < 0 || fcntl(PAGE_AGENT_LISTENER, F_SETFD, 0) != 0) {
        return -1;
    }
    close(STDIN_FILENO);
    if (open("/dev/null", O_RDWR) != STDIN_FILENO || dup2(STDIN_FILENO, STDOUT_FILENO) < 0 ||
        dup2(STDIN_FILENO, STDERR_FILENO) < 0) {
        return -1;
    }
    close_from(PAGE_AGENT_LISTENER + 1);
    return 0;
}

IN_CLONE static void reset_signals(void)
{
    for (int number = 1; number < NSIG; number++) {
        sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    }
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

/* listen() is called here and not in the rank, because SO_PEERCRED gives ranks the pid of the
 * process that called it. */
IN_CLONE static int become_agent(void *argument)
{
    struct launch *launch = argument;
    if (listen(launch->listener, BACKLOG) == 0 && arrange_descriptors(launch->listener) == 0 &&
        chdir("/") == 0) {
        reset_signals();
        execve(launch->argv[0], (char *const *)launch->argv, launch->environment);
    }
    launch->error = -errno;
    return 1;
}

IN_CLONE static int detach(void *argument)
{
    struct launch *launch = argument;
    setsid();
    pid_t pid =
        clone(become_agent, launch->stacks + STACK_SIZE, CLONE_VM | CLONE_VFORK | SIGCHLD, launch);
    if (pid < 0) {
        launch->error = -errno;
    } else if (launch->error) {
        waitpid(pid, NULL, 0);
    }
    return 0;
}

static char **environment_without_preload(void)
{
    size_t count = 0;
    while (environ && environ[count]) {
        count++;
    }
    char **kept = calloc(count + 1, sizeof *kept);
    for (size_t from = 0, to = 0; kept && from < count && environ[from]; from++) {
        if (strncmp(environ[from], "LD_PRELOAD=", strlen("LD_PRELOAD=")) != 0) {
            kept[to++] = environ[from];
        }
    }
    return kept;
}

/* Signals are blocked so that no handler of the host's runs in a clone. */
static int run_clones(struct launch *launch)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t pid = clone(detach, launch->stacks + 2 * STACK_SIZE, CLONE_VM | CLONE_VFORK, launch);
    int error = pid < 0 ? -errno : launch->error;
    if (pid > 0) {
        waitpid(pid, NULL, (int)__WCLONE);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}

int launch_agent(const char *program, const char *address, int listener)
{
    struct launch launch = {
        .argv = {program, "agent", address, NULL},
        .environment = environment_without_preload(),
        .stacks = mmap(NULL, 2 * STACK_SIZE, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0),
        .listener = listener,
    };
    int error = -ENOMEM;
    if (launch.stacks != MAP_FAILED) {
        error = launch.environment ? run_clones(&launch) : -ENOMEM;
        munmap(launch.stacks, 2 * STACK_SIZE);
    }
    free(launch.environment);
    return error;
}
