/* The parameters of a query. After one has been wrong, `error` says so and stays as it is. */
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

/* 0 if it is not there. It is left in the query in DLC's own form. */
time_t parameter_time(struct parameters *parameters, const char *name);

/* One of `choices`, which end with NULL, in any letter case; the first if it is not there. */
const char *parameter_choice(struct parameters *parameters, const char *name,
                             const char *const *choices);
