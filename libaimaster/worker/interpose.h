/* Standing in for another library's function. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

/* Exports a function that takes the place of one with the same name. */
#define INTERPOSE __attribute__((visibility("default")))

/* The definition of `name` that the caller would have reached without us: the
 * next one, or else one in a library loaded with RTLD_LOCAL. NULL if there is
 * none. Keeps errno. */
void *interpose_find(const char *name);

/* The same, kept in `cache` once found. */
static inline void *interpose_cached(_Atomic(void *) *cache, const char *name)
{
    void *function = *cache;
    if (!function) {
        function = interpose_find(name);
        *cache = function;
    }
    return function;
}

/* Whether `address` lies in this library. */
bool interpose_is_ours(const void *address);
