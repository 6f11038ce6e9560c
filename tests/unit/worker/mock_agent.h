/* The agent's side of page.h, inside the test's own process. */
#pragma once

#include "worker/page.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

/* For code that also runs without Criterion. */
#define REQUIRE(condition)                                                                         \
    ((condition)                                                                                   \
         ? (void)0                                                                                 \
         : (fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition), abort()))

/* Listens, and points the environment at the socket. */
void mock_start(void);

/* Maps the next page that was handed over, and gives it a lease without end.
 * NULL if none is waiting. */
struct page *mock_accept(void);

/* Whether a standard error came with that page. */
bool mock_got_stderr(void);

/* Starts, calls aimaster_init, and accepts. */
struct page *mock_attach(void);
