/* Finds the attempt that a page belongs to. */
#pragma once

#include "agent/ranks/attached.h"

/* Takes the page. Takes the descriptor too, if it returns true. */
bool attach_page(struct agent *agent, struct page *page, int stderr_fd, pid_t pid);
