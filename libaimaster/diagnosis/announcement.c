#include "diagnosis/announcement.h"

#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "diagnosis/draft.h"
#include "diagnosis/status.h"

static const struct fault *find_quoted(const struct suspects *suspects, const char *error)
{
    /* The announcement may have shortened it. */
    enum { COMPARED_SIZE = 100 };
    const struct fault *faults[] = {&suspects->cause, &suspects->echo, &suspects->hint};
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        const char *text = faults[i]->headline.text;
        if (*text && strncmp(text, error, strnlen(text, COMPARED_SIZE)) == 0) {
            return faults[i];
        }
    }
    return NULL;
}

static void name_error(struct fault *fault, uint64_t number, const char *error)
{
    struct line line = {.number = number, .text = error, .size = strlen(error), .body = error};
    line.found = phrases_find(line.text, line.size);
    if (draft_find_exception(&line)) {
        fault_name_exception(fault, &line, error);
    } else {
        fault_name(fault, &line, error);
        fault->status = status_reported(error, &fault->writer.rank);
    }
}

bool announcement_read(const struct line *line, const struct suspects *suspects, struct place place,
                       struct fault *out)
{
    enum { GROUP_INSTANCE = 1, GROUP_RANK, GROUP_ERROR, GROUP_HANG, GROUP_OTHER };
    static struct pattern incident = {
        .source = "aimaster: (?:failure: ([\\w-]+)(?: \\(rank (\\d+)[^)]*\\))? failed[^:]*: (.+)"
                  "|(?:((?:exit_)?hang)|node_lost|failure): (.+))"};
    if (!pattern_find(&incident, line->text)) {
        return false;
    }
    *out = (struct fault){.writer.rank = pattern_number(&incident, GROUP_RANK, -1)};
    const char *error = pattern_group(&incident, GROUP_ERROR).start;
    const struct fault *quoted = error ? find_quoted(suspects, error) : NULL;
    if (quoted) {
        *out = *quoted;
    } else if (error) {
        name_error(out, line->number, error);
    } else if (strstr(line->text, "still communicated")) {
        quote_set(&out->headline, line->number, pattern_group(&incident, GROUP_OTHER).start);
        out->meaning = (struct meaning){CATEGORY_USER_CODE, VERDICT_UNKNOWN, BLAME_ROOT};
    } else {
        bool hung = pattern_group(&incident, GROUP_HANG).start;
        quote_set(&out->headline, line->number, pattern_group(&incident, GROUP_OTHER).start);
        out->meaning =
            (struct meaning){hung ? CATEGORY_HANG : CATEGORY_PEER_LOST, VERDICT_RETRY,
                             strstr(line->text, "names no culprit") ? BLAME_UNKNOWN : BLAME_ROOT};
    }
    struct span instance = pattern_group(&incident, GROUP_INSTANCE);
    snprintf(out->writer.label, sizeof out->writer.label, "%.*s", instance.size,
             instance.start ? instance.start : "");
    out->certainty = CERTAINTY_FINAL;
    out->start = quoted ? quoted->start : place;
    out->end = place;
    return true;
}
