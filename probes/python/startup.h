/* Calls from C into startup.py. These need the GIL, and leave an exception set if they fail. */
#pragma once

#include "cpython.h"

/* Runs startup.py, unless that has been done. */
bool startup_run(void);

/* Calls one of its functions, after running it if need be. `args` may be NULL, which fails. */
py_object *startup_call(const char *function, py_object *args);
