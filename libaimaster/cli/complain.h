#pragma once

/* Prints "aimaster: MESSAGE" on standard error, frees the message, and returns `status`. */
int complain(int status, char *message);
