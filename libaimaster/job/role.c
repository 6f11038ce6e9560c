#include "job/role.h"

#include <string.h>

const struct role known_roles[] = {
    {"worker", DUTY_TRAIN, false, NULL},
    {"master", DUTY_TRAIN, true, NULL},
    {"chief", DUTY_TRAIN, true, "tensorflow"},
    {"ps", DUTY_SERVE, true, "tensorflow"},
    {"evaluator", DUTY_EVALUATE, false, "tensorflow"},
    {"server", DUTY_SERVE, true, "mxnet"},
    {"scheduler", DUTY_SERVE, true, "mxnet"},
    {"trainer", DUTY_TRAIN, false, "paddle"},
    {"pserver", DUTY_SERVE, true, "paddle"},
    {0},
};

const struct role *role_find(const char *name)
{
    for (const struct role *role = known_roles; role->name; role++) {
        if (strcmp(role->name, name) == 0) {
            return role;
        }
    }
    return &known_roles[0];
}

bool role_leads(const struct role *role)
{
    return role->duty == DUTY_TRAIN && role->essential;
}
