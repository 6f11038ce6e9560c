/* Ports for a framework's own servers, which bind them later.
 *
 * They come from below the range that the kernel gives to outgoing connections,
 * and each is claimed by an abstract socket's name, which other jobs respect and
 * which goes with this process. */
#pragma once

#include <stdint.h>

#include "base/alloc.h"

struct ports {
    uint32_t *numbers; /* 0 where none could be had */
    int *claims;
    size_t count;
};

struct ports ports_claim(size_t count);
void ports_release(struct ports *ports);
