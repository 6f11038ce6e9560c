#include "agent/launch/leftovers.h"

#include <stdio.h>

#include "agent/ranks/attached.h"
#include "agent/ranks/tree.h"

/* Filters and loader workers end by themselves, sooner than this. */
#define NOTICE_MS SECONDS(2)
#define LEFTOVERS_NAMED 8

static bool has_training_rank(const struct attempt *attempt)
{
    const struct attached *attached;
    DL_FOREACH (attempt->attached, attached) {
        const struct page *page = attached->page;
        if (!attached->ended && !attached->helper && !page->finished && !page->serving &&
            !page->disposable) {
            return true;
        }
    }
    return false;
}

/* A new string. */
static char *name_leftovers(struct attempt *attempt)
{
    struct processes scan = agent_scan(attempt->agent);
    struct processes tree = attempt_tree(attempt, &scan);
    char *text;
    FILE *out = open_memstream(&text, &(size_t){0});
    for (size_t i = 0; i < tree.count && i < LEFTOVERS_NAMED; i++) {
        fprintf(out, "%s%s (pid %d)", i ? ", " : "", tree.items[i].name, tree.items[i].pid);
    }
    fputs(tree.count > LEFTOVERS_NAMED ? " and others" : "", out);
    fclose(out);
    free(tree.items);
    free(scan.items);
    return text;
}

bool leftovers_have_had_their_time(struct attempt *attempt)
{
    struct agent *agent = attempt->agent;
    uint64_t now_ms = agent_now(agent);
    bool trains = has_training_rank(attempt);
    if (trains) {
        attempt->idle_since_ms = now_ms;
    } else {
        progress_reset_hang_clock(attempt);
    }
    bool late = !trains && now_ms - attempt->idle_since_ms >= agent->rules.grace_ms;
    if (late || (!attempt->leftovers_told && now_ms - attempt->exited_ms >= NOTICE_MS)) {
        char *names = name_leftovers(attempt);
        if (late) {
            agent_warn(agent, alloc_printf("killing what %s has left running, after %g s "
                                           "(--grace-period): %s",
                                           attempt->instance, (double)agent->rules.grace_ms / 1000,
                                           names));
        } else {
            console_say(agent->console, "the command of %s has ended; waiting %s for %s",
                        attempt->instance, trains ? "while it trains" : "up to --grace-period",
                        names);
        }
        attempt->leftovers_told = true;
        free(names);
    }
    return late;
}
