/* Exit statuses: what they mean, and how launchers and shells report them. */
#pragma once

#include "diagnosis/log/fault.h"

/* The status that a line reports, as a shell gives it, or 0. Sets `rank` if the line has one. */
int status_reported(const char *text, int *rank);

/* The signal that a status stands for, or 0. */
int status_signal(int status);

struct error_meaning status_meaning(int status);

/* "killed by SIGKILL", "exited with status 3" */
void status_describe(int status, char *out, size_t capacity);
