/* `aimaster status --watch`. A terminal is redrawn; anything else gets each new report. */
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli/status.h"
#include "rundir/report_format.h"

#define PAUSE_MS 1000
#define COST_FACTOR 10 /* a large job's coordinator spends no more than this share on us */
#define STILL_MS 5000
#define LINE_ROWS 2
#define CUT "..."

#define CLEAR "\033[H\033[J"

struct watch {
    bool live;
    json_int_t step;
    uint64_t stepped_ms;    /* when that step was first seen */
    bool moved;             /* the step has been seen to change */
    size_t incidents_moved; /* how many there were by then */
};

static json_int_t furthest_step(const json_t *report)
{
    const json_t *ranks = json_object_get(report, "ranks");
    json_int_t step = 0;
    for (size_t i = 0; i < json_array_size(ranks); i++) {
        step = MAX(step, json_integer_value(json_object_get(json_array_get(ranks, i), "step")));
    }
    return step;
}

static size_t incident_count(const json_t *report)
{
    return report_incidents_left_out(report) +
           json_array_size(json_object_get(report, "incidents"));
}

/* The status of a job whose hang was only reported is still Running. */
static bool seems_hung(const struct watch *watch, const json_t *report)
{
    const json_t *incidents = json_object_get(report, "incidents");
    const json_t *last = json_array_get(incidents, json_array_size(incidents) - 1);
    return watch->step > 0 && incident_count(report) > watch->incidents_moved &&
           strcmp(report_field(last, "kind"), "hang") == 0 &&
           strcmp(report_field(last, "action"), "none") == 0;
}

static void print_headline(struct watch *watch, const json_t *report, FILE *out)
{
    const char *status = report_field(report, "status");
    json_int_t step = furthest_step(report);
    if (step != watch->step) {
        watch->moved = watch->stepped_ms > 0;
        watch->incidents_moved = watch->moved ? incident_count(report) : 0;
        watch->step = step;
        watch->stepped_ms = clock_monotonic_ms();
    }
    uint64_t still_ms = clock_monotonic_ms() - watch->stepped_ms;
    const char *plain = getenv("NO_COLOR");
    bool hung = seems_hung(watch, report);
    bool well = watch->live && !hung && strcmp(status, "Running") == 0;
    fprintf(out, "Status: \033[1%sm%s\033[m", plain && *plain ? "" : well ? ";32" : ";33", status);
    if (step > 0) {
        fprintf(out, ", at step %lld", step);
    }
    if (step > 0 && still_ms >= STILL_MS) {
        fprintf(out, " for %s %d s", watch->moved ? "the last" : "at least",
                (int)(still_ms / 1000));
    }
    fputs(hung ? "; no step seen since the hang" : "", out);
    fprintf(out, "%s\nJob restarts: %lld\nRun directory: %s\n",
            watch->live ? "" : " (last known: no coordinator is live)",
            json_integer_value(json_object_get(report, "job_restarts")),
            report_field(report, "run_dir"));
}

/* The rows that the first line takes when it wraps. Bytes stand for columns, which errs safely. */
static size_t rows_of(const char *text, size_t width)
{
    return strcspn(text, "\n") / width + 1;
}

static size_t count_rows(const char *text, size_t width)
{
    size_t rows = 0;
    for (; *text; text = strchr(text, '\n') + 1) {
        rows += rows_of(text, width);
    }
    return rows;
}

/* One long error must not push all else off the screen. */
static void put_clipped(char *text, size_t width, FILE *out)
{
    size_t most = MAX(LINE_ROWS * width, sizeof CUT) - sizeof CUT;
    while (*text) {
        char *line = strsep(&text, "\n");
        size_t size = strlen(line) < most + sizeof CUT ? strlen(line) : most;
        while ((line[size] & 0xc0) == 0x80 && size > 0) {
            size--; /* not within a character */
        }
        for (size_t i = 0; i < size; i++) {
            fputc(line[i] == '\t' ? ' ' : line[i], out);
        }
        fputs(line[size] ? CUT "\n" : "\n", out);
    }
}

static char *compose(struct watch *watch, const json_t *report, struct status_room room,
                     size_t width)
{
    char *lists;
    FILE *out = open_memstream(&lists, &(size_t){0});
    status_print_lists(report, room, out);
    fclose(out);
    char *text;
    out = open_memstream(&text, &(size_t){0});
    print_headline(watch, report, out);
    put_clipped(lists, width, out);
    fclose(out);
    free(lists);
    return text;
}

/* No mode is set, so Ctrl-C leaves the terminal as it was. */
static void redraw(struct watch *watch, const json_t *report)
{
    struct winsize window = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
    size_t height = (window.ws_row ? window.ws_row : 24) - 1;
    size_t width = window.ws_col ? window.ws_col : 80;
    struct status_room room = {1, MAX(1, height / 10), MAX(1, height / 12)};
    char *text = compose(watch, report, room, width);
    room.instances += height - MIN(count_rows(text, width), height);
    free(text);
    text = compose(watch, report, room, width);
    fputs(CLEAR, stdout);
    char *rest = text;
    for (size_t used = 0; *rest && (used += rows_of(rest, width)) <= height;) {
        puts(strsep(&rest, "\n"));
    }
    free(text);
}

/* A coordinator exits with its job, and then only the directory knows how that ended. */
static json_t *fetch_next(struct options *options, const json_t *last, bool *live, char **error)
{
    json_t *report = client_fetch_report(options, live, error);
    if (!report && options->coordinator) {
        char *unread = NULL;
        report = client_read_unanswered(report_field(last, "run_dir"), live, &unread);
        free(unread);
        if (!report ||
            !json_equal(json_object_get(report, "address"), json_object_get(last, "address"))) {
            json_decref(report);
            return NULL;
        }
        free(*error);
    }
    return report;
}

int status_watch(struct options *options, json_t *report, bool live)
{
    const char *terminal = getenv("TERM");
    bool redrawn =
        !options->json && isatty(STDOUT_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0);
    struct watch watch = {.live = live};
    static char frame[64 * 1024]; /* one write a frame, or it would flicker */
    setvbuf(stdout, frame, _IOFBF, sizeof frame);
    bool changed = true;
    for (uint64_t cost_ms = 0;;) {
        bool lost = status_is_lost(report);
        bool ended = lost || report_is_final(report);
        if (redrawn && !ended) {
            redraw(&watch, report);
        } else if (changed && options->json) {
            json_dumpf(report, stdout, JSON_COMPACT | JSON_REAL_PRECISION(9));
            putchar('\n');
        } else if (changed) {
            fputs(redrawn && cost_ms ? CLEAR : "", stdout);
            status_print(report, stdout);
            fputs(ended ? "" : "\n", stdout);
        }
        if (fflush(stdout) != 0 || ended) {
            json_decref(report);
            return lost || !ended;
        }
        poll(NULL, 0, (int)MAX(PAUSE_MS, MIN(COST_FACTOR * cost_ms, 10 * PAUSE_MS)));
        uint64_t began_ms = clock_monotonic_ms();
        char *error;
        json_t *next = fetch_next(options, report, &watch.live, &error);
        cost_ms = watch.live ? 1 + clock_monotonic_ms() - began_ms : 1;
        changed = !json_equal(next, report);
        json_decref(report);
        if (!(report = next)) {
            return complain(1, error);
        }
    }
}
