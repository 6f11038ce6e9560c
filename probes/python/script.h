/* Tells how a rank's script ended, so that a crash in the teardown after it is not taken for
 * a failure of the training. */
#pragma once

#include "cpython.h"

/* Makes sys.exit record its status. Must come before the script: `sys.exit(main())` looks
 * the function up first. False with an exception. */
bool script_watch_exit(void);

/* For when the script and its threads have ended. */
extern const struct py_method script_on_end;
