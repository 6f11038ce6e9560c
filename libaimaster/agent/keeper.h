/* The keeper: a small process above each instance. Being a subreaper, it finds
 * every descendant, and it ends them all when its socket closes, which is also
 * what happens if the agent is killed. It exits when none is left. */
#pragma once

#include <sys/resource.h>
#include <sys/types.h>

struct keeper_order {
    const char *instance;
    char *const *command;
    char *const *environment;
    pid_t agent;
    int output[2];
    struct rlimit open_files; /* the user's, since the agent has raised its own */
};

/* One datagram on the socket. */
struct keeper_news {
    enum { KEEPER_STARTED, KEEPER_EXITED } kind;
    int value; /* the pid; the status as a shell gives it */
};

/* Returns the keeper's pid and sets *socket, or returns -1 with errno. */
pid_t keeper_start(const struct keeper_order *order, int *socket);
