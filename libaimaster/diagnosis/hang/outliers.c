#include "diagnosis/hang/outliers.h"

#include <string.h>
#include <sys/param.h>

#include "diagnosis/hang/waits.h"

/* Keeps the time linear in the ranks. */
enum { MAX_CALLS_TRIED = 8 };

/* How many calls like `call` it has entered, or -1 if it is not of that group. */
static int64_t entered_like(const struct suspect *suspect, const struct evidence_collective *call)
{
    int64_t entered = -1;
    ARRAY_EACH (counter, suspect->subject->collectives) {
        if (counter->group == call->group) {
            bool same = strncmp(counter->kind, call->kind, sizeof call->kind) == 0;
            entered = MAX(entered, same ? (int64_t)counter->entered : 0);
        }
    }
    return entered;
}

static bool has_reached(const struct suspect *suspect, const struct evidence_collective *call)
{
    return entered_like(suspect, call) > (int64_t)call->left;
}

/* How many ranks of the cycle are in or past a call; 0 unless all of them are in the call's
 * group. */
static size_t count_reached(const struct suspects *suspects, const struct evidence_collective *call)
{
    size_t total = 0;
    ARRAY_EACH (suspect, *suspects) {
        if (suspect->in_cycle && entered_like(suspect, call) < 0) {
            return 0;
        }
        total += suspect->in_cycle && has_reached(suspect, call);
    }
    return total;
}

static const struct evidence_collective *find_common_call(const struct suspects *suspects)
{
    uint64_t tried[MAX_CALLS_TRIED];
    size_t tried_count = 0;
    size_t members = 0;
    ARRAY_EACH (suspect, *suspects) {
        members += suspect->in_cycle;
    }
    size_t most = members / 2;
    const struct evidence_collective *common = NULL;
    ARRAY_EACH (suspect, *suspects) {
        bool skip = !suspect->in_cycle || !suspect->call || tried_count == MAX_CALLS_TRIED ||
                    waits_is_point_to_point(suspect->call);
        for (size_t i = 0; !skip && i < tried_count; i++) {
            skip = tried[i] == suspect_call_key(suspect);
        }
        if (!skip) {
            tried[tried_count++] = suspect_call_key(suspect);
            size_t reached = count_reached(suspects, suspect->call);
            common = reached > most ? suspect->call : common;
            most = MAX(most, reached);
        }
    }
    return common;
}

bool outliers_blame(struct suspects *suspects)
{
    const struct evidence_collective *common = find_common_call(suspects);
    bool any = false;
    ARRAY_EACH (suspect, *suspects) {
        suspect->culprit = common && suspect->in_cycle && !has_reached(suspect, common);
        any |= suspect->culprit;
    }
    return any;
}
