/* How a forked standby gets a keeper of its own. Its parent, which has fallen to the agent,
 * becomes `aimaster keeper NAME PID INSTANCE` and calls on a socket that is there for it alone. */
#pragma once

#include <sys/types.h>

#define ADOPTION_NAME_SIZE 16

/* Returns a listening socket and writes its name, or returns -1 with errno. */
int adoption_listen(char name[ADOPTION_NAME_SIZE]);

/* Returns the keeper's pid and sets *socket, or returns 0 if it has not called yet. */
pid_t adoption_accept(int listener, int *socket);

/* The keeper's half. Returns an exit status only if no agent waits for it. */
int adoption_keep(const char *name, pid_t first, const char *instance);
