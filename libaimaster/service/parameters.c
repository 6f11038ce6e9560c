#include "service/parameters.h"

#include <string.h>

#include "base/alloc.h"
#include "service/dlc.h"

/* Takes `expected`. */
static void reject(struct parameters *parameters, const char *name, char *expected)
{
    if (!parameters->error) {
        parameters->error = dlc_error(DLC_INVALID_PARAMETER, "%s must be %s, not '%s'", name,
                                      expected, dlc_text(parameters->query, name));
    }
    free(expected);
}

json_int_t parameter_count(struct parameters *parameters, const char *name, json_int_t fallback,
                           json_int_t most)
{
    const char *text = dlc_text(parameters->query, name);
    char *end;
    json_int_t count = strtoll(text, &end, 10);
    bool valid = !*end && count >= 1 && count <= most;
    if (*text && !valid) {
        reject(parameters, name, alloc_printf("a whole number from 1 to %lld", most));
    }
    return valid ? count : fallback;
}

time_t parameter_time(struct parameters *parameters, const char *name)
{
    const char *text = dlc_text(parameters->query, name);
    time_t time = dlc_parse_time(text);
    if (time) {
        json_object_set_new(parameters->query, name, dlc_time(time));
    } else if (*text) {
        reject(parameters, name, alloc_copy("a time such as 2021-01-12T14:35:01Z"));
    }
    return time;
}

const char *parameter_choice(struct parameters *parameters, const char *name,
                             const char *const *choices)
{
    const char *text = dlc_text(parameters->query, name);
    for (const char *const *choice = choices; *choice; choice++) {
        if (!*text || strcasecmp(text, *choice) == 0) {
            return *choice;
        }
    }
    char *expected;
    size_t size;
    FILE *out = open_memstream(&expected, &size);
    for (const char *const *choice = choices; *choice; choice++) {
        fprintf(out, "%s%s", choice == choices ? "" : choice[1] ? ", " : " or ", *choice);
    }
    fclose(out);
    reject(parameters, name, expected);
    return *choices;
}
