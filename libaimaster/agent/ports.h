/* Ports for a framework's own servers, which bind them some seconds later.
 *
 * They come from below the range that the kernel gives to outgoing connections,
 * and each is claimed by an abstract socket's name, which other jobs respect and
 * which goes with this process. */
#pragma once

#include "base/alloc.h"

struct port {
    int number;
    int claim;
};

struct ports {
    struct port *items;
    size_t count;
};

/* Replaces them with `count` others. A port is 0 if none could be had. */
void ports_renew(struct ports *ports, size_t count);
void ports_release(struct ports *ports);
