/* The address of the job's coordinator, as the user gave it. */
#pragma once

enum { ADDRESS_SIZE = 272 };

/* Copies `given`, or else $AIMASTER_ADDR, less the space around it. The result
 * is empty if there is neither. -EINVAL: it is not HOST:PORT. */
int address_read(char address[ADDRESS_SIZE], const char *given);

/* Says on standard error that $AIMASTER_ADDR is malformed, once in a process. Calls must not
 * overlap. */
void address_warn(void);
