#include "diagnosis/conclusion.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "diagnosis/status.h"

/* Ordinary lines before an error that still belong to the failing output. */
enum { KEYWORD_LINES = 20 };

static bool is_found(const struct fault *fault)
{
    return fault->certainty != CERTAINTY_ABSENT;
}

static bool counts(const struct mention *mention, const struct fault *fault, bool alive)
{
    struct place from = fault->start;
    if (!mention->keyword) {
        return false;
    }
    if (mention->place.line >= from.line) {
        return true;
    }
    uint64_t ordinary = from.ordinary - mention->place.ordinary;
    return alive && !is_found(fault)
               ? ordinary == 0
               : ordinary <= KEYWORD_LINES &&
                     from.progress - mention->place.progress < SURVIVED_PROGRESS;
}

static const struct mention *find_mention(const struct mentions *mentions,
                                          const struct fault *fault, bool alive)
{
    if (counts(&mentions->telling, fault, alive)) {
        return &mentions->telling;
    }
    bool explained = fault->certainty > CERTAINTY_HANDLED && !fault->status;
    return !explained && !alive && counts(&mentions->noise, fault, alive) ? &mentions->noise : NULL;
}

/* Makes a fault of a line that is an error only because the user says so. */
static void take_line(struct fault *fault, const struct quote *quote)
{
    struct line line = {.number = quote->number, .text = quote->text, .size = strlen(quote->text)};
    line.found = phrases_find(line.text, line.size);
    line_parse(&line);
    *fault = (struct fault){.certainty = CERTAINTY_LOGGED, .writer = line.writer};
    fault_name(fault, &line, *line.body ? line.body : line.text);
}

static void add_ground(struct grounds *grounds, const struct quote *quote)
{
    size_t at = 0;
    while (at < grounds->count && grounds->lines[at].number < quote->number) {
        at++;
    }
    if (!quote->number || (at < grounds->count && grounds->lines[at].number == quote->number)) {
        return;
    }
    memmove(&grounds->lines[at + 1], &grounds->lines[at], (grounds->count - at) * sizeof *quote);
    grounds->lines[at] = *quote;
    grounds->count++;
}

/* Lets the status speak, for a fault that is a report of one or is absent. */
static void explain_status(struct fault *fault, const struct death *death)
{
    int status = is_found(fault) ? fault->status : death->exit_code;
    bool killed = status_signal(status) == SIGKILL;
    bool keeps_text = fault->exception != EXCEPTION_NONE && !status_signal(status);
    fault->meaning = status_meaning(status);
    fault->match = (struct match){0};
    fault->detail.number = 0;
    if (!keeps_text) {
        status_describe(status, fault->headline.text, sizeof fault->headline.text);
    }
    if (fault->exception != EXCEPTION_NONE && !keeps_text) {
        fault->location[0] = '\0'; /* the launcher's, not that of the process that died */
    }
    if (killed && is_found(fault)) {
        fault->meaning.blame = BLAME_ROOT;
    }
    if (death->oom_killed && (killed || (status != 0 && !status_signal(status)))) {
        fault->meaning = (struct meaning){CATEGORY_HOST_OOM, VERDICT_UNKNOWN, BLAME_ROOT};
        TEXT_COPY(fault->headline.text, "killed by the kernel: out of memory");
    }
}

static void describe(const struct fault *fault, int exit_code, struct diagnosis *out)
{
    out->verdict = fault->meaning.verdict;
    out->blame = fault->meaning.blame;
    out->rank = fault->writer.rank;
    TEXT_COPY(out->category, category_name(fault->meaning.category));
    TEXT_COPY(out->location, fault->location);
    if (fault->detail.number) {
        snprintf(out->error, sizeof out->error, "%.150s ... %.240s", fault->headline.text,
                 fault->detail.text);
    } else {
        TEXT_COPY(out->error, fault->headline.text);
    }
    uint64_t hash = fault_fingerprint(fault, exit_code);
    snprintf(out->fingerprint, sizeof out->fingerprint, "%08" PRIx32,
             (uint32_t)(hash ^ hash >> 32));
}

static struct fault find_fault(const struct reading *reading, const struct death *death)
{
    const struct reader *reader = &reading->reader;
    struct fault none = {.writer.rank = -1, .start = reader->place};
    if (death->exit_code == 0 && !death->alive) {
        return none;
    }
    struct fault fault = suspects_choose(&reader->suspects, reader->place, death);
    /* The OOM killer leaves no message, so whatever the output has is older or an echo. */
    if (death->oom_killed && status_signal(death->exit_code) == SIGKILL &&
        (fault.certainty < CERTAINTY_FINAL || fault.meaning.blame != BLAME_ROOT)) {
        return none;
    }
    return fault;
}

void conclude(const struct reading *reading, const struct death *death, struct diagnosis *out,
              struct grounds *grounds)
{
    struct fault fault = find_fault(reading, death);
    const struct mention *fatal = find_mention(&reading->fatal, &fault, death->alive);
    const struct mention *mention =
        fatal ? fatal : find_mention(&reading->retryable, &fault, death->alive);
    if (death->exit_code == 0 && !death->alive) {
        mention = NULL;
    }
    *grounds = (struct grounds){0};
    bool by_signal = status_signal(fault.status ? fault.status : death->exit_code) && !death->alive;
    if (mention && (!is_found(&fault) || fault.status) && !by_signal) {
        take_line(&fault, &mention->line);
    }
    grounds->writer = fault.writer;
    add_ground(grounds, &fault.frame);
    add_ground(grounds, &fault.headline);
    add_ground(grounds, &fault.detail);
    *out =
        (struct diagnosis){.found = mention || (is_found(&fault) && (!fault.status || by_signal))};
    if (!is_found(&fault) || fault.status) {
        explain_status(&fault, death);
    } else if (!fault.match.signature && fault.exception == EXCEPTION_NONE &&
               status_meaning(death->exit_code).verdict == VERDICT_FATAL) {
        fault.meaning = status_meaning(death->exit_code);
    }
    describe(&fault, death->exit_code, out);
    if (mention) {
        out->verdict = fatal ? VERDICT_FATAL : VERDICT_RETRY;
        grounds->keyword = mention->keyword;
        add_ground(grounds, &mention->line);
    }
}
