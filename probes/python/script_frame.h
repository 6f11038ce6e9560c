/* Keeps the script's top-level frame, whose last instruction later shows how the script ended. */
#pragma once

#include "cpython.h"

/* Remembers the script's top-level frame, if this thread is in it. */
void script_find_frame(void);

/* Borrowed. NULL if it was never found. */
py_object *script_frame_get(void);

void script_frame_release(void);
