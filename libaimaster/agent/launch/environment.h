/* A list of environment variables. */
#pragma once

#include <stddef.h>

/* NAME=value strings, and then NULL, which `count` leaves out. */
struct environment {
    char **items;
    size_t count;
};

/* NULL if it is not set. */
const char *environment_get(const struct environment *environment, const char *name);

/* This leaves no NULL at the end. */
void environment_set(struct environment *environment, const char *name, const char *value);

void environment_free(struct environment *environment);
