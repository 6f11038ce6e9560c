/* Finds every phrase of the tables in one pass over a line.
 *
 * A row of a table lists phrases with `|` between them. A phrase matches in any
 * letter case from the start of a word (or a capital inside one), and `*` in it
 * skips a little text. Its first four characters are literal. As regular
 * expressions, the tables would take longer to compile than a restart may wait. */
#pragma once

#include <stddef.h>

#include "diagnosis/log/pattern.h"

/* What a line is, apart from the error that it may name. */
enum line_mark {
    MARK_TRACEBACK = 1 << 0,
    MARK_CONTEXT = 1 << 1,     /* the next exception was raised while handling this one */
    MARK_CAUSE = 1 << 2,       /* the next exception was raised from this one */
    MARK_DEATH = 1 << 3,       /* only a dying process prints it */
    MARK_STATUS = 1 << 4,      /* may tell how a process ended */
    MARK_RESTART = 1 << 5,     /* a launcher may start the job again after it */
    MARK_FORCED = 1 << 6,      /* a launcher kills the survivors */
    MARK_NOISE = 1 << 7,       /* is no error, and does not show that the program goes on */
    MARK_HANDLED = 1 << 8,     /* the program goes on after an error */
    MARK_IGNORED = 1 << 9,     /* the traceback that follows is harmless */
    MARK_ERROR_WORD = 1 << 10, /* has a word that error messages have */
    MARK_PROGRESS = 1 << 11,   /* has a word that training logs have */
    MARK_WARNING = 1 << 12,    /* may be logged below the level of an error */
    MARK_NATIVE = 1 << 13,     /* may have the prefix of a C++ logger */
    MARK_INNER = 1 << 14,      /* another process's traceback follows */
    MARK_NCCL = 1 << 15,       /* NCCL logs its errors as warnings */
    MARK_INCIDENT = 1 << 16,   /* aimaster may be announcing an incident */
    MARK_JOB_FAILED = 1 << 17, /* aimaster says that the last incident ended the job */
};

struct mark_row {
    enum line_mark mark;
    const char *phrases;
};

extern const struct mark_row mark_rows[];
extern const size_t mark_row_count;

struct signature_match {
    const struct signature *signature; /* NULL for none */
    struct text_span phrase;           /* in the table */
};

struct phrase_matches {
    unsigned marks;
    struct signature_match match; /* the first in the table of those that the line has */
    const char *match_at;
};

struct phrase_matches phrases_find(const char *text, size_t size);
