/* Gives the page to this node's agent, as page.h describes. */
#pragma once

#include "page.h"

#include <pthread.h>

/* Finds or starts the agent for `address`, moves the page into a new memfd at
 * the same place in memory, and sends that. `writers` is held during the move.
 * Returns 0 or a negative errno, and leaves no descriptor open. */
int handover_page(struct page *page, const char *address, pthread_mutex_t *writers);
