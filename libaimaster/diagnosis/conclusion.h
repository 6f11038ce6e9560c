/* From what a log's reading has found to the diagnosis. */
#pragma once

#include "diagnosis/reader.h"
#include "diagnosis/transcript.h"

/* The last line that had one of the user's keywords. */
struct mention {
    const char *keyword; /* NULL for none */
    struct place place;
    struct quote line;
};

struct mentions {
    struct mention telling;
    struct mention noise; /* counts only where no error is found */
};

struct reading {
    struct reader reader;
    struct mentions retryable, fatal;
};

void conclude(const struct reading *reading, const struct death *death, struct diagnosis *out,
              struct grounds *grounds);
