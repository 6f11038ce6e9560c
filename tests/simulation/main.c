/* Runs seeds, or replays one. */
#include <getopt.h>
#include <string.h>

#include "base/alloc.h"
#include "scenario.h"

#define REPLAYED_EVERY 50

static const char usage[] =
    "usage: simulate [-p] FIRST LAST      runs those seeds, and names each that fails a check\n"
    "       simulate [-p] [-s] [-m] SEED  replays one, with its trace\n"
    "  -p  preload-only jobs, in place of supervised ones\n"
    "  -s  first drops every fault that the failure does not need\n"
    "  -m  traces each message too\n";

/* Whether it fails the same check, whose name is what precedes the colon. */
static bool fails_alike(const struct scenario *scenario, const char *failure)
{
    char *other = scenario_run(scenario, NULL, DETAIL_STORY);
    bool alike = other && strncmp(other, failure, strcspn(failure, ":")) == 0;
    free(other);
    return alike;
}

static void shrink(struct scenario *scenario)
{
    char *failure = scenario_run(scenario, NULL, DETAIL_STORY);
    for (int i = FAULTS_MAX - 1; failure && i-- > 0;) {
        struct scenario fewer = *scenario;
        memmove(&fewer.faults[i], &fewer.faults[i + 1],
                (FAULTS_MAX - 1 - i) * sizeof *fewer.faults);
        if (scenario->faults[i].kind && fails_alike(&fewer, failure)) {
            *scenario = fewer;
        }
    }
    free(failure);
}

static char *trace_of(const struct scenario *scenario)
{
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    free(scenario_run(scenario, out, DETAIL_MESSAGES));
    fclose(out);
    return text;
}

static bool replays_exactly(const struct scenario *scenario)
{
    char *first = trace_of(scenario);
    char *second = trace_of(scenario);
    bool same = strcmp(first, second) == 0;
    free(first);
    free(second);
    return same;
}

static int run_seeds(unsigned long first, unsigned long last, bool preload)
{
    unsigned long failed = 0;
    for (unsigned long seed = first; seed <= last; seed++) {
        struct scenario scenario = scenario_from_seed(seed, preload);
        char *failure = scenario_run(&scenario, NULL, DETAIL_STORY);
        if (!failure && seed % REPLAYED_EVERY == 0 && !replays_exactly(&scenario)) {
            failure = alloc_copy("replay: two runs differ");
        }
        if (failure) {
            failed++;
            printf("seed %lu: %s\n", seed, failure);
            fflush(stdout);
        }
        free(failure);
    }
    printf("%lu of %lu seeds failed\n", failed, last - first + 1);
    return failed > 0;
}

static int replay(unsigned long seed, bool preload, bool shrinks, enum detail detail)
{
    struct scenario scenario = scenario_from_seed(seed, preload);
    if (shrinks) {
        shrink(&scenario);
    }
    setlinebuf(stdout); /* it may be about to crash */
    scenario_print(&scenario, stdout);
    char *failure = scenario_run(&scenario, stdout, detail);
    int status = failure != NULL;
    free(failure);
    return status;
}

static bool read_seed(const char *text, unsigned long *seed)
{
    *seed = strtoul(text, NULL, 10);
    return *text && strspn(text, "0123456789") == strlen(text) && strlen(text) < 19;
}

int main(int count, char **arguments)
{
    bool shrinks = false;
    bool preload = false;
    bool sound = true;
    enum detail detail = DETAIL_PROCESSES;
    for (int option; (option = getopt(count, arguments, "psm")) != -1;) {
        preload |= option == 'p';
        shrinks |= option == 's';
        detail = option == 'm' ? DETAIL_MESSAGES : detail;
        sound &= option != '?';
    }
    int seeds = count - optind;
    unsigned long first;
    unsigned long last;
    if (!sound || seeds < 1 || seeds > 2 || !read_seed(arguments[optind], &first) ||
        !read_seed(arguments[count - 1], &last) || last < first) {
        fputs(usage, stderr);
        return 2;
    }
    return seeds == 1 ? replay(first, preload, shrinks, detail) : run_seeds(first, last, preload);
}
