/* A fault that spans lines and is still being read: a traceback with its chain,
 * a native error with its message, or the stack that a crash handler prints. */
#pragma once

#include "diagnosis/fault.h"

enum draft_state {
    DRAFT_FREE,
    DRAFT_FRAMES,  /* before the exception's line */
    DRAFT_MESSAGE, /* after it */
    DRAFT_STACK,   /* faulthandler's frames, innermost first */
    DRAFT_CHAINED, /* another traceback has been announced */
    DRAFT_RESTING, /* complete, unless a chain follows after all */
};

struct draft {
    enum draft_state state;
    struct fault fault;
    struct fault earlier; /* the best of the chain so far */
    bool at_source;       /* the last line was a frame */
    bool raised_from;
    bool wraps;        /* the earlier exception only passes the next one on */
    bool warned;       /* a warning introduced the traceback */
    size_t margin;     /* the width of a prefix that line_parse() does not know */
    int message_lines; /* read after the headline */
};

/* Where an exception starts in a line that is outside any traceback, or NULL. */
const char *draft_find_exception(const struct line *line);

/* Starts a traceback at its header, as the next of the chain if one is announced. */
void draft_start_traceback(struct draft *draft, const struct line *line, struct place place,
                           enum certainty certainty);

/* Whether the line is part of the draft. */
bool draft_take(struct draft *draft, const struct line *line, struct place place);

/* The fault to report, or NULL for a traceback that was cut off. Frees the draft. */
const struct fault *draft_finish(struct draft *draft);
