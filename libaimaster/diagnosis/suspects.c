#include "diagnosis/suspects.h"

#include <signal.h>

#include "diagnosis/status.h"

enum {
    /* Ordinary lines that a program may print between a logged error and its exit. */
    FAREWELL_LINES = 10,
    TRACEBACK_FAREWELL_LINES = 50,
    /* Progress that may follow an uncaught error: standard output's last buffer
     * for one process, and the other ranks' too in a merged log. */
    FLUSHED_PROGRESS = 20,
    MERGED_PROGRESS = 500,
};

static uint64_t progress_between(const struct fault *fault, struct place later)
{
    return later.progress > fault->end.progress ? later.progress - fault->end.progress : 0;
}

static uint64_t ordinary_between(const struct fault *fault, struct place later)
{
    return later.ordinary > fault->end.ordinary ? later.ordinary - fault->end.ordinary : 0;
}

static bool survived(const struct fault *fault, struct place later)
{
    return progress_between(fault, later) >= SURVIVED_PROGRESS;
}

/* Whether the fault exists and little has happened since. */
static bool is_near(const struct fault *fault, struct place later)
{
    return fault->certainty != CERTAINTY_ABSENT && !survived(fault, later) &&
           (fault->certainty >= CERTAINTY_UNCAUGHT ||
            ordinary_between(fault, later) <=
                (fault->frames ? TRACEBACK_FAREWELL_LINES : FAREWELL_LINES));
}

static bool says_little(const struct fault *fault)
{
    return fault_has(fault, TRAIT_VAGUE) && fault->meaning.verdict == VERDICT_UNKNOWN;
}

/* The first death is the cause of the rest; of errors that were survived, the last counts. */
static bool cause_yields(const struct fault *first, const struct fault *next)
{
    if (next->certainty == CERTAINTY_HANDLED && first->certainty >= CERTAINTY_UNCAUGHT) {
        return progress_between(first, next->start) > FLUSHED_PROGRESS;
    }
    if (!is_near(first, next->start)) {
        return true;
    }
    if (first->certainty < CERTAINTY_UNCAUGHT) {
        return next->certainty >= first->certainty &&
               (first->certainty == CERTAINTY_HANDLED || !says_little(next));
    }
    if (next->certainty < CERTAINTY_UNCAUGHT || next->meaning.blame != BLAME_ROOT) {
        return false;
    }
    if (first->meaning.blame != BLAME_ROOT || says_little(first)) {
        return fault_is_specific(next) || next->exception > EXCEPTION_GENERAL;
    }
    if (first->certainty == CERTAINTY_FINAL || writers_differ(first->writer, next->writer)) {
        return false;
    }
    /* A script may catch an error at its top level. */
    return ordinary_between(first, next->start) > 0 ||
           (next->frames > 0 && next->meaning.verdict == VERDICT_FATAL);
}

static bool echo_yields(const struct fault *first, const struct fault *next)
{
    return !is_near(first, next->start) || next->certainty > first->certainty ||
           first->certainty < CERTAINTY_UNCAUGHT;
}

/* How much a status says of a cause: launchers send SIGTERM, and NCCL aborts its victims. */
static int status_weight(int status)
{
    switch (status_signal(status)) {
    case SIGTERM:
        return 0;
    case 0:
        return 1;
    case SIGABRT:
        return 2;
    default:
        return 3;
    }
}

/* Tracebacks are completed out of order when ranks write at once. */
static void keep(struct fault *kept, const struct fault *fault,
                 bool (*yields)(const struct fault *first, const struct fault *next))
{
    bool is_later = fault->start.line >= kept->start.line;
    if (kept->certainty == CERTAINTY_ABSENT ||
        (is_later ? yields(kept, fault) : !yields(fault, kept))) {
        *kept = *fault;
    }
}

static bool report_yields(const struct fault *first, const struct fault *next)
{
    /* srun and shells list the survivors that they kill like any other death. */
    bool cleaning_up = status_signal(next->status) == SIGKILL && next->certainty < CERTAINTY_FINAL;
    return survived(first, next->start) ||
           (status_weight(next->status) > status_weight(first->status) && !cleaning_up) ||
           (next->status == first->status && next->location[0] && !first->location[0]);
}

static void add_report(struct suspects *suspects, const struct fault *fault)
{
    if (suspects->forced && status_signal(fault->status) == SIGKILL) {
        return;
    }
    int rank = suspects->report.status == fault->status ? suspects->report.writer.rank : -1;
    keep(&suspects->report, fault, report_yields);
    /* torchrun names its root cause last. */
    if (suspects->report.status == fault->status && fault->writer.rank >= 0) {
        suspects->report.writer.rank =
            rank < 0 || fault->certainty == CERTAINTY_FINAL ? fault->writer.rank : rank;
    }
}

/* "Training failed" does not replace the line before it that says why. */
static bool line_yields(const struct fault *first, const struct fault *next)
{
    if (next->certainty < first->certainty) {
        return !is_near(first, next->start);
    }
    return !is_near(first, next->start) || !first->match.signature || fault_is_specific(next) ||
           (!fault_is_specific(first) && next->match.signature) ||
           ordinary_between(first, next->start) > 2;
}

void suspects_add(struct suspects *suspects, const struct fault *fault)
{
    bool is_line = fault->certainty < CERTAINTY_UNCAUGHT && fault->exception == EXCEPTION_NONE;
    if (fault->certainty >= CERTAINTY_UNCAUGHT && fault->end.line > suspects->last_death) {
        suspects->last_death = fault->end.line;
    }
    if (fault->status) {
        add_report(suspects, fault);
    } else if (fault_has(fault, TRAIT_WRAPPER)) {
        suspects->merged = true;
    } else if (fault->meaning.blame == BLAME_VICTIM) {
        keep(&suspects->echo, fault, echo_yields);
    } else if (!is_line) {
        keep(&suspects->cause, fault, cause_yields);
    } else if (fault->match.signature && !fault_has(fault, TRAIT_COMMON)) {
        keep(&suspects->hint, fault, line_yields);
    } else {
        keep(&suspects->remark, fault, line_yields);
    }
}

/* Whether the process can have died of it, given how it ended. */
static bool is_open(const struct suspects *suspects, const struct fault *fault, struct place end,
                    int status)
{
    int signal = status_signal(status);
    if (fault->certainty == CERTAINTY_ABSENT) {
        return false;
    }
    /* A program that gives up exits or aborts. Another signal is a new event, unless
     * it ends a process that was already dying. */
    if (signal && signal != SIGABRT) {
        if (fault->certainty == CERTAINTY_FINAL || fault->meaning.blame == BLAME_VICTIM) {
            return is_near(fault, end);
        }
        return ordinary_between(fault, end) == 0 &&
               (fault->certainty == CERTAINTY_UNCAUGHT ||
                (fault->certainty == CERTAINTY_LOGGED && fault_is_specific(fault) &&
                 !fault_has(fault, TRAIT_COMMON)));
    }
    /* A line that only reads like an error differs from run to run. It must be the last word. */
    if (fault == &suspects->remark && !fault->match.signature && progress_between(fault, end) > 0) {
        return false;
    }
    if (fault->certainty < CERTAINTY_UNCAUGHT) {
        return is_near(fault, end) &&
               (fault->certainty > CERTAINTY_HANDLED || ordinary_between(fault, end) == 0);
    }
    bool lenient = suspects->merged || fault->certainty == CERTAINTY_FINAL;
    if (!lenient && fault->meaning.verdict == VERDICT_RETRY) {
        return !survived(fault, end);
    }
    return progress_between(fault, end) <= (lenient ? MERGED_PROGRESS : FLUSHED_PROGRESS);
}

static bool same_rank(const struct fault *a, const struct fault *b)
{
    return a->writer.rank >= 0 && a->writer.rank == b->writer.rank;
}

static bool cause_beats_echo(const struct suspects *suspects)
{
    const struct fault *cause = &suspects->cause;
    const struct fault *echo = &suspects->echo;
    bool apart = writers_differ(cause->writer, echo->writer) ||
                 (suspects->merged && !same_rank(cause, echo));
    if (cause->certainty == CERTAINTY_HANDLED) {
        return echo->certainty == CERTAINTY_HANDLED;
    }
    if (echo->certainty < CERTAINTY_UNCAUGHT) {
        return !survived(cause, echo->start) || cause->certainty > echo->certainty;
    }
    if (echo->start.line < cause->start.line) {
        /* A victim's own clean-up fails in many ways. */
        return survived(echo, cause->start) ||
               (cause->certainty >= CERTAINTY_UNCAUGHT && !same_rank(cause, echo) &&
                !says_little(cause)) ||
               writers_differ(cause->writer, echo->writer);
    }
    if (cause->certainty == CERTAINTY_LOGGED) {
        return apart && is_near(cause, echo->start);
    }
    return apart || !survived(cause, echo->start);
}

/* A rank that is killed or crashes prints nothing, while its victims do. */
static bool report_beats_echo(const struct suspects *suspects)
{
    return status_weight(suspects->report.status) > status_weight(128 + SIGABRT) &&
           !same_rank(&suspects->report, &suspects->echo) &&
           (suspects->report.writer.rank >= 0 ||
            suspects->report.start.line < suspects->echo.start.line);
}

static const struct fault *later_of(const struct fault *a, const struct fault *b)
{
    return !a || (b && b->start.line > a->start.line) ? b : a;
}

static const struct fault *choose_dead(const struct suspects *all, struct place end, int status,
                                       bool reported)
{
    const struct fault *cause = is_open(all, &all->cause, end, status) ? &all->cause : NULL;
    const struct fault *echo = is_open(all, &all->echo, end, status) ? &all->echo : NULL;
    const struct fault *hint = is_open(all, &all->hint, end, status) ? &all->hint : NULL;
    const struct fault *remark = is_open(all, &all->remark, end, status) ? &all->remark : NULL;
    const struct fault *line = hint && !says_little(hint) ? hint : later_of(hint, remark);
    if (says_little(&all->hint) && remark && fault_is_specific(remark)) {
        line = remark;
    }
    if (cause && (!echo || cause_beats_echo(all))) {
        bool outlived = line && cause->certainty < CERTAINTY_FINAL &&
                        (survived(cause, line->start) || cause->certainty == CERTAINTY_HANDLED);
        return outlived ? later_of(cause, line) : cause;
    }
    if (echo && reported && report_beats_echo(all)) {
        return &all->report;
    }
    if (echo && line && line->start.line < echo->start.line &&
        writers_differ(line->writer, echo->writer) && fault_is_specific(line)) {
        return line;
    }
    if (echo && (echo->certainty >= CERTAINTY_UNCAUGHT || !line || !fault_is_specific(line) ||
                 (echo->certainty > CERTAINTY_HANDLED && later_of(line, echo) == echo))) {
        return echo;
    }
    return line ? line : reported ? &all->report : NULL;
}

static const struct fault *choose_alive(const struct suspects *all, struct place end)
{
    const struct fault *faults[] = {&all->cause, &all->echo};
    for (size_t i = 0; i < 2; i++) {
        bool died = faults[i]->certainty == CERTAINTY_FINAL ||
                    (faults[i]->certainty == CERTAINTY_UNCAUGHT && !faults[i]->introduced);
        if (died && ordinary_between(faults[i], end) == 0 && end.telling <= all->last_death) {
            return faults[i];
        }
    }
    return NULL;
}

/* NCCL and CUDA kernels log the reason, and the exception then gives only its class. */
static void apply_hint(struct fault *fault, const struct suspects *suspects)
{
    const struct fault *hint = &suspects->hint;
    if (!fault_is_specific(hint) || !is_near(hint, fault->start)) {
        hint = &suspects->echo;
    }
    if (fault_has(fault, TRAIT_VAGUE) && fault_is_specific(hint) && is_near(hint, fault->start) &&
        hint->certainty == CERTAINTY_LOGGED &&
        (hint->meaning.blame != BLAME_VICTIM || fault->meaning.blame != BLAME_ROOT)) {
        fault_refine(fault, hint->match, hint->headline.number, hint->headline.text);
    }
}

struct fault suspects_choose(const struct suspects *suspects, struct place end,
                             const struct death *death)
{
    if (!death->alive && is_near(&suspects->announced, end)) {
        return suspects->announced;
    }
    const struct fault *report = &suspects->report;
    bool reported = report->certainty != CERTAINTY_ABSENT && !survived(report, end);
    int status = reported ? report->status : death->exit_code;
    const struct fault *chosen =
        death->alive ? choose_alive(suspects, end) : choose_dead(suspects, end, status, reported);
    struct fault fault = {.writer.rank = -1, .start = end};
    if (chosen) {
        fault = *chosen;
        apply_hint(&fault, suspects);
    }
    if (reported && fault.writer.rank < 0 && fault.meaning.blame == BLAME_ROOT) {
        fault.writer.rank = report->writer.rank;
    }
    return fault;
}
