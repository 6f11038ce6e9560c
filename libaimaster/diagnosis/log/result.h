/* Builds the diagnosis from what was found in a log, the user's keywords and the exit status. */
#pragma once

#include "diagnosis/log/line_reader.h"
#include "diagnosis/log/parser.h"

/* The last line that had one of the user's keywords. */
struct keyword_match {
    const char *keyword; /* NULL for none */
    struct log_position position;
    struct quote line;
};

struct keyword_matches {
    struct keyword_match significant;
    struct keyword_match noise; /* counts only where no error is found */
};

struct parse_state {
    struct line_reader reader;
    struct keyword_matches retryable, fatal;
};

void result_build(const struct parse_state *state, const struct death *death, struct diagnosis *out,
                  struct evidence_lines *evidence);
