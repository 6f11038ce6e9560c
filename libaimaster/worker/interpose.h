/* Interposing on another library's functions, and finding the real ones. */
#pragma once

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* Exports a function that takes the place of one with the same name. */
#define INTERPOSE __attribute__((visibility("default")))

/* For a variable that a constructor writes. The loader has already dirtied the
 * page of .data, while each page of .bss would cost every process a fault. */
#define SET_AT_LOAD __attribute__((section(".data")))

/* Defines next_NAME(), which returns libc's NAME. That is looked up at load, because a signal
 * handler or the child of a vfork may call it, and dlsym is unsafe there. */
#define INTERPOSE_NEXT(NAME)                                                                       \
    static SET_AT_LOAD __typeof__(NAME) *_Atomic found_##NAME;                                     \
    static __attribute__((constructor)) void find_##NAME(void)                                     \
    {                                                                                              \
        found_##NAME = (__typeof__(NAME) *)dlsym(RTLD_NEXT, #NAME);                                \
    }                                                                                              \
    static __typeof__(NAME) *next_##NAME(void)                                                     \
    {                                                                                              \
        if (!found_##NAME) { /* another library's constructor has run first */                     \
            find_##NAME();                                                                         \
        }                                                                                          \
        return found_##NAME;                                                                       \
    }

/* The definition of `name` that the caller would have reached without us: the
 * next one, or else one in a library loaded with RTLD_LOCAL. NULL if there is
 * none. Keeps errno. */
void *interpose_find(const char *name);

/* For a function of which several libraries may each have a copy, and where a
 * caller must get its own. It starts as zeros. */
struct interpose_copies {
    _Atomic unsigned count;
    struct interpose_copy {
        uintptr_t start; /* the calling library's code */
        uintptr_t end;
        _Atomic(void *) function; /* stored last */
    } callers[8];
};

/* As interpose_find, for the code at the return address `caller`. */
void *interpose_for_caller(struct interpose_copies *copies, const char *name, const void *caller);

/* Whether `address` lies in this library. */
bool interpose_is_ours(const void *address);

/* The definition that a loaded library has or depends on, if it is not ours.
 * `version` may be NULL. It may change errno and dlerror. */
void *interpose_in_library(const char *path, const char *name, const char *version);

/* The part of a loaded library that holds an address. */
struct interpose_segment {
    uintptr_t address;
    uintptr_t start;
    uintptr_t end;
    const char *path; /* NULL if none does */
    unsigned order;   /* how many were loaded before it */
};

struct interpose_segment interpose_segment_at(const void *address);

struct interpose_binding {
    void *function; /* NULL if there is none */
    bool is_global; /* it is in the global scope, so libraries loaded after it use it too */
};

/* The definition of one of our hooks that `caller` would have been bound to without us.
 * `version` may be NULL. Keeps errno. */
struct interpose_binding interpose_bind(const char *name, const char *version,
                                        const struct interpose_segment *caller);
