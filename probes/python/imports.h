/* Installs each Python probe when its module has been imported. */
#pragma once

#include "cpython.h"

/* These need the interpreter's lock. False, or NULL, leaves an exception set. */

bool imports_watch(void);
