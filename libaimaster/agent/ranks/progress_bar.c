#include "agent/ranks/progress_bar.h"

#include <ctype.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/text.h"

#define PERCENT 100

struct fraction {
    uint64_t done;
    uint64_t total; /* 0 if the line has none */
};

/* The first "N/M" of the line, which is finer than a percentage; else its first "N%". */
static struct fraction find_fraction(const char *line)
{
    struct fraction percentage = {0};
    for (const char *at = line; *at; at++) {
        if (!isdigit((unsigned char)*at)) {
            continue;
        }
        char *end;
        uint64_t done = (uint64_t)MIN(strtod(at, &end), (double)UINT32_MAX);
        uint64_t total = *end == '/' ? strtoull(end + 1, NULL, 10) : 0;
        if (total > 0 && done <= total) {
            return (struct fraction){done, total};
        }
        if (*end == '%' && done <= PERCENT && !percentage.total) {
            percentage = (struct fraction){done, PERCENT};
        }
        at = end - 1;
    }
    return percentage;
}

bool progress_bar_has_advanced(struct progress_bars *bars, const char *line)
{
    struct fraction fraction = find_fraction(line);
    if (!fraction.total) {
        return false;
    }
    uint64_t wording = text_hash(TEXT_HASH_START, (const char *)&fraction.total, sizeof(uint64_t));
    for (const char *at = line; *at; at++) {
        wording = isalpha((unsigned char)*at) ? text_hash(wording, at, 1) : wording;
    }
    for (struct progress_bar *bar = bars->seen; bar < bars->seen + PROGRESS_BARS; bar++) {
        if (bar->wording == wording) {
            bool advanced = fraction.done > bar->done;
            bar->done = MAX(bar->done, fraction.done);
            return advanced;
        }
    }
    bars->seen[bars->next++ % PROGRESS_BARS] = (struct progress_bar){wording, fraction.done};
    return false;
}
