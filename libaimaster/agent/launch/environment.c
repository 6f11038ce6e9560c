#include "agent/launch/environment.h"

#include <string.h>

#include "base/alloc.h"

static char **find(const struct environment *environment, const char *name)
{
    size_t length = strlen(name);
    ARRAY_EACH (item, *environment) {
        if (strncmp(*item, name, length) == 0 && (*item)[length] == '=') {
            return item;
        }
    }
    return NULL;
}

const char *environment_get(const struct environment *environment, const char *name)
{
    char **item = find(environment, name);
    return item ? *item + strlen(name) + 1 : NULL;
}

void environment_set(struct environment *environment, const char *name, const char *value)
{
    char *text = alloc_printf("%s=%s", name, value);
    char **item = find(environment, name);
    if (item) {
        free(*item);
        *item = text;
    } else {
        ARRAY_PUSH(*environment, text);
    }
}

void environment_free(struct environment *environment)
{
    ARRAY_EACH (item, *environment) {
        free(*item);
    }
    free(environment->items);
    *environment = (struct environment){0};
}
