/* This process as a rank: its page, and whether an agent has it.
 * Every function here is safe from any thread, and keeps errno. */
#pragma once

#include "page.h"

#include <stdbool.h>

/* Attaches, unless this process has, or has shut down. -1 stands for an unknown
 * rank or size. */
void rank_attach(int32_t rank, int32_t world_size);

/* As aimaster_init. A NULL address reads the environment. */
int rank_init(const char *address, int32_t rank, int32_t world_size);

void rank_shutdown(void);

/* A page's address stays mapped for the life of the process, so that no thread
 * can be left with a dangling pointer. */

/* The page, after attaching if need be. NULL with no job, and after shutdown. */
struct page *rank_page(void);

/* The same, but it never makes this process a rank. */
struct page *rank_page_if_attached(void);

/* The page also after shutdown, for saying how the rank ended. NULL in a child
 * made by vfork. Async-signal-safe. */
struct page *rank_page_at_end(void);

/* The page, with no system call and no check of the agent's lease. Async-signal-safe. */
struct page *rank_page_unchecked(void);

/* Held to change the page's tables, and while the page moves to a new memfd.
 * Call nothing else in this file while holding it. */
void rank_lock(void);
bool rank_try_lock(void);
void rank_unlock(void);
