#include "agent/ranks/attach.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "agent/launch/outcome.h"
#include "agent/ranks/file_reserve.h"
#include "agent/ranks/watch.h"
#include "agent/teardown.h"

/* A process that we already watch has moved to another page: its lease ran out
 * while we were paused, or it has called exec. It is still the same rank. */
static bool swap_page(struct agent *agent, struct page *page, pid_t pid)
{
    struct attempt *attempt;
    DL_FOREACH (agent->attempts, attempt) {
        struct attached *attached;
        DL_SEARCH_SCALAR(attempt->attached, attached, process.pid, pid);
        if (attached && !attached->ended) {
            page->stop_requested = attached->page->stop_requested;
            if (page->id == attached->page->id) {
                page->messages_read = attached->page->messages_read;
            }
            munmap(attached->page, sizeof *page);
            attached->page = page;
            return true;
        }
    }
    return false;
}

static bool ended_badly(const struct attached *attached)
{
    return attached->end_told && !attached->helper && attached_exit_code(attached) != 0;
}

/* Dead ranks are kept as evidence, until their launcher starts others. */
static void forget_last_launch(struct attempt *attempt, int rank)
{
    bool relaunched = false;
    struct attached *attached;
    struct attached *next;
    DL_FOREACH (attempt->attached, attached) {
        relaunched |= ended_badly(attached);
    }
    DL_FOREACH_SAFE (attempt->attached, attached, next) {
        if (attached->end_told &&
            (relaunched || attached->helper || attached->identity.rank == rank)) {
            attached_free(attached);
        }
    }
}

static void forget_external_ranks(struct agent *agent, const char *instance)
{
    bool relaunched = false;
    struct attempt *attempt;
    struct attempt *next;
    DL_FOREACH (agent->attempts, attempt) {
        relaunched |= attempt->origin == ORIGIN_EXTERNAL && ended_badly(attempt->attached);
    }
    DL_FOREACH_SAFE (agent->attempts, attempt, next) {
        bool replaced = relaunched || attempt->origin == ORIGIN_REMOTE ||
                        strcmp(attempt->instance, instance) == 0;
        bool stale = agent_now(agent) - attempt->alive_ms >= UNREPORTED_EXIT_MS;
        if (attempt->origin != ORIGIN_OWN && attempt->gone &&
            (link_has_joined(agent->link) ? replaced : stale)) {
            attempt_free(attempt);
        }
    }
}

static struct attempt *external_attempt(struct agent *agent, const struct identity *identity,
                                        const struct page *page, pid_t pid)
{
    char instance[48];
    snprintf(instance, sizeof instance, "%s-%d", identity->role, identity->index);
    forget_external_ranks(agent, instance);
    struct attempt *attempt;
    DL_FOREACH (agent->attempts, attempt) {
        if (attempt->origin == ORIGIN_EXTERNAL && !attempt->gone &&
            strcmp(attempt->instance, instance) == 0 &&
            (attempt->attached->process.pid == pid ||
             proc_descends_from(pid, attempt->attached->process.pid))) {
            return attempt;
        }
    }
    return attempt_new(agent, ORIGIN_EXTERNAL, instance, page->id);
}

static struct attempt *own_attempt(struct agent *agent, const char *instance, int number, pid_t pid)
{
    struct attempt *attempt = instance ? attempt_find(agent, instance, (uint64_t)number) : NULL;
    if (attempt) {
        return attempt;
    }
    DL_FOREACH (agent->attempts, attempt) {
        if (attempt->keeper > 0 && proc_descends_from(pid, attempt->keeper)) {
            return attempt;
        }
    }
    return NULL;
}

static struct attempt *choose_attempt(struct agent *agent, const struct page *page,
                                      const struct environment *variables, pid_t pid)
{
    const char *instance = environment_get(variables, "AIMASTER_INSTANCE");
    int number = identity_number(variables, "AIMASTER_ATTEMPT");
    if (agent->config->command) {
        return own_attempt(agent, instance, number, pid);
    }
    if (!instance || number < 0) {
        struct identity identity = identity_read(page, variables, &(struct environment){0});
        return external_attempt(agent, &identity, page, pid);
    }
    forget_external_ranks(agent, instance);
    struct attempt *attempt = attempt_find(agent, instance, (uint64_t)number);
    return attempt ? attempt : attempt_new(agent, ORIGIN_REMOTE, instance, (uint64_t)number);
}

/* The variables that a remote rank has inherited from its instance. A launcher such as mpirun
 * passes those on to other nodes unchanged. */
static struct environment remote_inheritance(const struct environment *variables)
{
    struct environment inherited = {0};
    const char *id = environment_get(variables, "TORCHELASTIC_RUN_ID");
    if (id && strncmp(id, "aimaster-", strlen("aimaster-")) == 0) {
        ARRAY_PUSH(inherited, alloc_printf("TORCHELASTIC_RUN_ID=%s", id));
    }
    return inherited;
}

bool attach_page(struct agent *agent, struct page *page, int stderr_fd, pid_t pid)
{
    page->lease_ms = clock_monotonic_ms() + PAGE_LEASE_MS;
    if (swap_page(agent, page, pid)) {
        return false;
    }
    agent->busy_ms = agent_now(agent);
    watch_ranks(agent); /* report the death of any rank that it replaces first */
    struct environment variables = identity_variables(page);
    struct attempt *attempt = choose_attempt(agent, page, &variables, pid);
    bool keeps_stderr = attempt && attempt->origin != ORIGIN_OWN;
    if (attempt) {
        struct environment remote = remote_inheritance(&variables);
        struct identity identity = identity_read(
            page, &variables, attempt->origin == ORIGIN_OWN ? &attempt->environment : &remote);
        environment_free(&remote);
        identity.rank = identity.rank < 0 ? attempt->default_rank : identity.rank;
        if (attempt->origin != ORIGIN_EXTERNAL) {
            outcome_note_successor(attempt, pid, page);
            forget_last_launch(attempt, identity.rank);
        }
        page->stop_requested = attempt->stopping;
        struct attached *attached =
            attached_new(attempt, &identity, pid, page, keeps_stderr ? stderr_fd : -1);
        watch_begin(attached);
        file_reserve_keep(attached);
        watch_ranks(agent);
    } else {
        munmap(page, sizeof *page);
    }
    environment_free(&variables);
    return keeps_stderr;
}
