/* The parameters of a query. `error` describes the first one that was invalid. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <time.h>

struct parameters {
    json_t *query;
    json_t *error;
};

json_int_t parameter_count(struct parameters *parameters, const char *name, json_int_t fallback,
                           json_int_t most);

/* Returns 0 if it is not there. It also rewrites the query's value in DLC's format. */
time_t parameter_time(struct parameters *parameters, const char *name);

/* One of `choices`, which end with NULL, in any letter case; the first if it is not there. */
const char *parameter_choice(struct parameters *parameters, const char *name,
                             const char *const *choices);
