#include "diagnosis/diagnosis.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/text.h"

static bool mentions(const char *text, const struct keywords *keywords)
{
    for (size_t i = 0; i < keywords->count; i++) {
        if (strcasestr(text, keywords->items[i])) {
            return true;
        }
    }
    return false;
}

void diagnose(const struct death *death, struct diagnosis *out)
{
    *out = (struct diagnosis){.rank = -1, .category = "unknown", .blame = BLAME_ROOT};
    snprintf(out->error, sizeof out->error, "exited with status %d", death->exit_code);
    if (death->exit_code == 128 + SIGKILL) {
        TEXT_COPY(out->error, "killed by SIGKILL");
        out->verdict = VERDICT_RETRY;
    }
    char *text = text_clean(death->output, death->output_size);
    char *rest = text;
    for (char *line; !death->alive && (line = strsep(&rest, "\n"));) {
        if (strstr(line, "Error: ") || mentions(line, &death->retryable) ||
            mentions(line, &death->fatal)) {
            out->found = true;
            TEXT_COPY(out->error, line);
        }
    }
    free(text);
    if (strstr(out->error, "by peer")) {
        out->verdict = VERDICT_RETRY;
        out->blame = BLAME_VICTIM;
    } else if (out->found) {
        bool retry = mentions(out->error, &death->retryable);
        out->verdict =
            retry && !mentions(out->error, &death->fatal) ? VERDICT_RETRY : VERDICT_FATAL;
    }
    uint64_t hash = text_hash(TEXT_HASH_START, out->error, strlen(out->error));
    snprintf(out->fingerprint, sizeof out->fingerprint, "%08x", (unsigned)(hash >> 32));
}

const char *diagnosis_advice(const struct diagnosis *diagnosis)
{
    return diagnosis->blame == BLAME_VICTIM ? "Read the other ranks' logs." : NULL;
}

const char *verdict_name(enum verdict verdict)
{
    return (const char *[]){"unknown", "retry", "fatal"}[verdict];
}

const char *blame_name(enum blame blame)
{
    return (const char *[]){"unknown", "root", "victim"}[blame];
}
