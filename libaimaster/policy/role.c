#include "policy/role.h"

#include <string.h>

#include "base/alloc.h"

static const struct role roles[] = {
    {"worker", DUTY_TRAIN, false, NULL},
    {"master", DUTY_TRAIN, true, NULL},
    {"chief", DUTY_TRAIN, true, "tensorflow"},
    {"ps", DUTY_SERVE, true, "tensorflow"},
    {"evaluator", DUTY_EVALUATE, false, "tensorflow"},
    {"server", DUTY_SERVE, true, "mxnet"},
    {"scheduler", DUTY_SERVE, true, "mxnet"},
    {"trainer", DUTY_TRAIN, false, "paddle"},
    {"pserver", DUTY_SERVE, true, "paddle"},
};

const struct role *role_find(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(roles); i++) {
        if (strcmp(roles[i].name, name) == 0) {
            return &roles[i];
        }
    }
    return &roles[0];
}

bool role_leads(const struct role *role)
{
    return role->duty == DUTY_TRAIN && role->essential;
}
