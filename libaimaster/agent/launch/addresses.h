/* Where the instances of a round reach one another.
 *
 * Each node claims its ports once, in several sets, and tells the coordinator. A round
 * uses the next set, so its ports are fresh and a restart needs no exchange to agree on them. */
#pragma once

#include "aimaster.pb-c.h"
#include "job/topology.h"
#include "wire/address.h"

struct addresses {
    bool known;
    struct address master;   /* on node 0, for a rendezvous */
    struct address *by_rank; /* NULL unless each instance serves; free() it */
};

/* How many ports a node claims, whichever slot it takes. */
size_t addresses_port_count(const struct topology *topology);

/* False if the orders lack an endpoint that the framework needs. */
bool addresses_read(struct addresses *out, const struct topology *topology,
                    const Wire__Orders *orders, const char *coordinator_host);
