/* A fault that spans lines and is still being read: a traceback with its chain,
 * a native error with its message, or the stack that a crash handler prints. */
#pragma once

#include "diagnosis/log/fault.h"

enum partial_state {
    PARTIAL_FREE,
    PARTIAL_FRAMES,   /* before the exception's line */
    PARTIAL_MESSAGE,  /* after it */
    PARTIAL_STACK,    /* faulthandler's frames, innermost first */
    PARTIAL_CHAINED,  /* another traceback has been announced */
    PARTIAL_COMPLETE, /* complete, unless a chain follows after all */
};

struct partial_traceback {
    enum partial_state state;
    struct log_fault fault;
    struct log_fault earlier; /* the best of the chain so far */
    bool at_source;           /* the last line was a frame */
    bool raised_from;
    bool wraps;        /* the earlier exception only passes the next one on */
    bool warned;       /* a warning introduced the traceback */
    size_t margin;     /* the width of a prefix that line_parse() does not know */
    int message_lines; /* read after the headline */
};

/* Where an exception starts in a line that is outside any traceback, or NULL. */
const char *partial_find_exception(const struct line *line);

/* Starts a traceback at its header, as the next of the chain if one is announced. */
void partial_start_traceback(struct partial_traceback *partial, const struct line *line,
                             struct log_position position, enum certainty certainty);

/* Whether the line is part of the draft. */
bool partial_take(struct partial_traceback *partial, const struct line *line,
                  struct log_position position);

/* The fault to report, or NULL for a traceback that was cut off. Frees the draft. */
const struct log_fault *partial_finish(struct partial_traceback *partial);
