/* `aimaster explain`: diagnoses a saved log. */
#pragma once

#include <stdbool.h>

#include "diagnosis/diagnosis.h"

struct explain_request {
    const char *path; /* "-" is standard input */
    int exit_code;    /* -1: unknown */
    bool json;
    struct keywords retryable, fatal;
};

/* Prints the diagnosis and returns 0, or says why the log cannot be read and returns 2. */
int explain_run(const struct explain_request *request);
