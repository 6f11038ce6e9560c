#include "agent/gpu/users.h"

#include <string.h>
#include <sys/param.h>

#include "agent/ranks/attached.h"

/* Half of the least pid_max. Pids that far apart may be in the wrong order. */
enum { WRAPPED_PIDS = 16384 };

bool gpu_attempt_is_running(const struct attempt *attempt)
{
    return !attempt->gone && !attempt->stopping && !attempt->refused &&
           (attempt->origin != ORIGIN_OWN || attempt->exit_code < 0);
}

static struct gpu_user find_user(const struct agent *agent, pid_t pid)
{
    struct attempt *attempt;
    DL_FOREACH (agent->attempts, attempt) {
        const struct attached *attached;
        DL_SEARCH_SCALAR(attempt->attached, attached, process.pid, pid);
        if (attached && !(attached->ended && attached_exit_code(attached) == 0)) {
            return (struct gpu_user){attempt, attached->identity.rank};
        }
        if (attempt->keeper > 0 && proc_descends_from(pid, attempt->keeper)) {
            return (struct gpu_user){attempt, -1};
        }
    }
    return (struct gpu_user){NULL, -1};
}

struct pids {
    pid_t *items;
    size_t count;
};

static void add_in_order(struct pids *pids, pid_t pid)
{
    ARRAY_EACH (known, *pids) {
        if (*known == pid) {
            return;
        }
    }
    ARRAY_PUSH(*pids, pid);
    for (pid_t *at = pids->items + pids->count - 1; at > pids->items && at[-1] > pid; at--) {
        at[0] = at[-1];
        at[-1] = pid;
    }
}

static struct pids list_launchers(const struct agent *agent)
{
    struct pids pids = {0};
    const struct attempt *attempt;
    DL_FOREACH (agent->attempts, attempt) {
        const struct attached *attached;
        DL_FOREACH (attempt->attached, attached) {
            if (!attached->ended && attached->page->cuda.launches > 0) {
                add_in_order(&pids, attached->process.pid);
            }
        }
    }
    return pids;
}

/* In a container, NVML gives the host's pids, which match none of ours. Every rank that has
 * launched a kernel is on NVML's list, so if the two lists are equally long, they hold the same
 * processes. Both namespaces give out pids in rising order, so the sorted lists pair up, unless one
 * counter has just wrapped round. */
static pid_t translate(const struct agent *agent, const struct gpu_lists *lists, pid_t pid)
{
    struct pids listed = {0};
    bool pairs = true;
    for (size_t gpu = 0; gpu < lists->count; gpu++) {
        ARRAY_EACH (user, lists->pids[gpu]) {
            add_in_order(&listed, *user);
            pairs &= !find_user(agent, *user).attempt;
        }
    }
    struct pids ours = list_launchers(agent);
    pairs &= listed.count == ours.count;
    pid_t translated = pid;
    for (size_t i = 0; pairs && i < listed.count; i++) {
        pairs = listed.items[i] - listed.items[0] < WRAPPED_PIDS &&
                ours.items[i] - ours.items[0] < WRAPPED_PIDS;
        translated = listed.items[i] == pid ? ours.items[i] : translated;
    }
    free(listed.items);
    free(ours.items);
    return pairs ? translated : pid;
}

struct gpu_users gpu_users_find(const struct agent *agent, const struct gpu_lists *lists,
                                size_t gpu, bool *shared)
{
    struct gpu_users users = {0};
    ARRAY_EACH (pid, lists->pids[gpu]) {
        struct gpu_user user = find_user(agent, translate(agent, lists, *pid));
        bool skip = !user.attempt || !gpu_attempt_is_running(user.attempt);
        *shared |= skip;
        ARRAY_EACH (other, users) {
            if (other->attempt == user.attempt) {
                other->rank = other->rank == user.rank ? user.rank : -1;
                skip = true;
            }
        }
        if (!skip) {
            ARRAY_PUSH(users, user);
        }
    }
    return users;
}

/* A GPU that no longer answers keeps the users that it had. */
void gpu_lists_update(struct gpu_lists *lists, const json_t *readings)
{
    lists->count = MIN(json_array_size(readings), NODE_GPUS_MAX);
    for (size_t gpu = 0; gpu < lists->count; gpu++) {
        const json_t *pids = json_object_get(json_array_get(readings, gpu), "pids");
        if (pids) {
            free(lists->pids[gpu].items);
            memset(&lists->pids[gpu], 0, sizeof lists->pids[gpu]);
        }
        for (size_t i = 0; i < json_array_size(pids); i++) {
            ARRAY_PUSH(lists->pids[gpu], (pid_t)json_integer_value(json_array_get(pids, i)));
        }
    }
}

void gpu_lists_free(struct gpu_lists *lists)
{
    for (size_t gpu = 0; gpu < NODE_GPUS_MAX; gpu++) {
        free(lists->pids[gpu].items);
    }
}
