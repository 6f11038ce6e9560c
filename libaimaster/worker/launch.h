/* Starts an agent without any effect that the host program could see. */
#pragma once

/* The path of ../bin/aimaster as seen from this library's file, to be freed.
 * NULL if there is no such program. */
char *launch_find_program(void);

/* Runs `program agent address`, detached, listening on the bound socket
 * `listener`. Returns once it has been executed: 0 or a negative errno. */
int launch_agent(const char *program, const char *address, int listener);
