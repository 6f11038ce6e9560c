/* The files that an attempt has open for writing, and its connections to the outside. */
#pragma once

#include "base/proc.h"

struct agent;

struct transfers {
    ARRAY(struct transfer) open;
    uint64_t steps;        /* the attempt's, at the last scan */
    uint64_t socket_bytes; /* sent and received so far */
};

/* Brings those of every attempt up to date. */
void transfers_scan(struct agent *agent, const struct processes *scan);

/* A new string that names the saves that were under way at the last scan, and who makes them.
 * NULL if there was none. `pause_ms` is as for transfer_is_under_way. */
char *transfers_under_way(const struct transfers *transfers, uint64_t pause_ms, uint64_t now_ms);

/* When a socket last sent fast to the outside, or 0. */
uint64_t transfers_last_upload_ms(const struct transfers *transfers);

void transfers_free(struct transfers *transfers);
