/* What the readers of all schedulers share: access to variables, and two error messages. */
#include <string.h>

#include "base/text.h"
#include "cli/scheduler/internal.h"
#include "cli/values.h"

const char *variable_text(const char *name)
{
    const char *value = name ? getenv(name) : NULL;
    return value && *value ? value : NULL;
}

int variable_count(const char *name)
{
    const char *value = variable_text(name);
    char *text = value ? trimmed(value, strlen(value)) : NULL;
    int count;
    bool valid = text && parse_count(text, &count);
    free(text);
    return valid ? count : -1;
}

char *error_of_several_on_a_node(char *evidence)
{
    char *error = alloc_printf(
        "%s, with several processes on a node, but a job takes one `aimaster run` on each: give "
        "that -n PROCESSES, or put the launcher after its --, or give --nnodes 1 for separate jobs",
        evidence);
    free(evidence);
    return error;
}

char *error_of_missing_count(const char *rank_variable, int rank)
{
    return alloc_printf("%s is %d, but nothing says how many nodes there are; give --nnodes, or "
                        "--nnodes 1 if each is a job of its own",
                        rank_variable, rank);
}
