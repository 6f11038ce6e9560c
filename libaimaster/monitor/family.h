/* Prometheus's text format. A family is a metric, whose series follow one another. */
#pragma once

#include <stdio.h>

/* Pairs of a name and a value, which may be any bytes. */
#define LABELS(...) ((const char *const[]){__VA_ARGS__, NULL})

struct family {
    FILE *out;
    const char *name; /* without the prefix "aimaster_" */
};

struct family family_begin(FILE *out, const char *type, const char *name, const char *help);
struct family family_gauge(FILE *out, const char *name, const char *help);
struct family family_counter(FILE *out, const char *name, const char *help);

/* `labels` may be NULL. */
void family_put(struct family family, const char *const *labels, double value);
void family_put_part(struct family family, const char *suffix, const char *const *labels,
                     double value);
