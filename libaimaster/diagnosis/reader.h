/* Turns lines of output into suspects. */
#pragma once

#include "diagnosis/draft.h"
#include "diagnosis/suspects.h"

/* Processes whose tracebacks can be interleaved without losing frames. */
enum { READER_DRAFTS = 16 };

/* What a line says of a traceback right after it. */
enum herald {
    HERALD_NONE,
    HERALD_ERROR,   /* it may have been caught and logged */
    HERALD_WARNING, /* it was caught, unless it proves otherwise */
    HERALD_IGNORED, /* the interpreter itself dropped it */
};

/* All zeros is a new one. */
struct reader {
    struct place place;
    struct suspects suspects;
    struct draft drafts[READER_DRAFTS];
    size_t draft_count;    /* those that have ever been used */
    uint64_t listen_until; /* the last line that an open draft may want */
    enum herald herald;
    int summary_rank;       /* of the entry being read in torchrun's summary, plus 1 */
    uint64_t restart_after; /* the progress that shows a new attempt, or 0 */
};

/* Reads a line whose number, text and size are set. Returns false if it is noise. */
bool reader_read(struct reader *reader, struct line *line);

/* Completes the suspects at the end of the output. */
void reader_finish(struct reader *reader);
