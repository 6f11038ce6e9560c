/* Which rank an attaching process is, from its page and its launcher's variables. */
#pragma once

#include "agent/launch/environment.h"
#include "job/retries.h"
#include "job/rules.h"
#include "job/topology.h"
#include "worker/page.h"

struct identity {
    int rank;       /* -1 if unknown */
    int world_size; /* -1 if unknown */
    char role[32];
    int index;
    int trainers;
    enum retries retries;
};

/* A copy of the page's variables. */
struct environment identity_variables(const struct page *page);

/* `inherited` holds the variables that the instance was started with, and may be empty. A variable
 * that still has that value was not set by a launcher inside the instance, and is ignored. */
struct identity identity_read(const struct page *page, const struct environment *variables,
                              const struct environment *inherited);

/* The variable's value if it is a whole number from 0 to below RANKS_MAX, else -1. */
int identity_number(const struct environment *variables, const char *name);
