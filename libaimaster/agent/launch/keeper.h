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
struct keeper_message {
    enum { KEEPER_STARTED, KEEPER_EXITED, KEEPER_LETS_GO } kind;
    int value; /* the pid; the status as a shell gives it */
};

/* Returns the keeper's pid and sets *socket, or returns -1 with errno. */
pid_t keeper_start(const struct keeper_order *order, int *socket);

/* Asks it to let orphans pass to the agent from now on. It answers KEEPER_LETS_GO. */
void keeper_let_go(int socket);

/* Makes this process the keeper of a child that it has already. Standard output gets two bytes
 * once the agent has been told. */
_Noreturn void keeper_adopt(int socket, pid_t first, const char *instance);
