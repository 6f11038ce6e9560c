/* One error found in the output: a traceback, an abort, or a single line. */
#pragma once

#include "diagnosis/log/line.h"
#include "diagnosis/log/signatures.h"

/* How sure it is that a process died of it. */
enum certainty {
    CERTAINTY_ABSENT,   /* there is no fault */
    CERTAINTY_HANDLED,  /* the program said that it goes on */
    CERTAINTY_LOGGED,   /* the program printed it, and may have exited next */
    CERTAINTY_UNCAUGHT, /* it reached the top of a script, where a handler is rare */
    CERTAINTY_FINAL,    /* the interpreter, the runtime or a scheduler reported a death */
};

/* A position in the output, as counts of the lines before it. */
struct log_position {
    uint64_t line;        /* lines of any kind, each redraw of a progress bar included */
    uint64_t significant; /* the number of the last line that was not noise */
    uint64_t ordinary;    /* those that are neither noise nor part of an error */
    uint64_t progress;    /* those of them that show training */
};

/* This many lines of progress after an error show that the program survived it. Fewer may be other
 * ranks' last lines, or a progress bar's last redraw. */
enum { SURVIVED_PROGRESS = 3 };

struct quote {
    uint64_t number; /* of its line, from 1; 0 for none */
    char text[400];
};

/* What the type of a Python exception says. */
enum exception_kind {
    EXCEPTION_NONE,
    EXCEPTION_GENERAL, /* the message decides what it means */
    EXCEPTION_BUG,     /* no message makes it retryable */
    EXCEPTION_LOOKUP,  /* a bug, or a miss that a handler expects */
    EXCEPTION_CONTROL, /* a handler nearly always expects it */
};

struct log_fault {
    enum certainty certainty;
    struct error_meaning meaning;
    struct signature_match match;
    enum exception_kind exception;
    struct line_writer writer;
    struct log_position start, end;
    int status;          /* for a report of how a process ended, as a shell gives it */
    int frames;          /* of its traceback */
    bool introduced;     /* a logger's line came just before it */
    bool in_library;     /* the innermost frame is not the user's */
    bool in_pipe;        /* the innermost frame talks to another local process */
    bool raised_by_user; /* the innermost frame may be the user's `raise` */
    struct quote headline;
    struct quote detail; /* the line that says more than the headline */
    struct quote frame;  /* the innermost of the user's code */
    char location[160];
};

void quote_set(struct quote *quote, uint64_t number, const char *text);

bool fault_has(const struct log_fault *fault, enum trait trait);

/* Whether a signature names the error itself. */
bool fault_is_specific(const struct log_fault *fault);

/* Makes `text`, the end of `line`, the fault's headline, and classifies it. */
void fault_name(struct log_fault *fault, const struct line *line, const char *text);
void fault_name_exception(struct log_fault *fault, const struct line *line, const char *text);

/* Takes the line as the fault's detail, if it says more than the headline did. */
void fault_refine(struct log_fault *fault, struct signature_match match, uint64_t number,
                  const char *text);

/* Takes the line as the fault's detail, if the headline ends in a colon and has none yet. */
void fault_complete(struct log_fault *fault, const struct line *line);

/* Of two chained exceptions, whether the earlier is the one to report. */
bool fault_explains(const struct log_fault *earlier, const struct log_fault *later,
                    bool raised_from);

/* Equal for the same error, whatever its pids, addresses, times and sizes. */
uint64_t fault_fingerprint(const struct log_fault *fault, int exit_code);
