/* Puts the diagnosis of a hang into words. */
#pragma once

#include "diagnosis/hang/hang.h"
#include "diagnosis/hang/rules.h"

struct hang_analysis {
    const struct suspects *suspects;
    enum hang_kind kind;
    enum hang_cause cause;
    const struct suspect *first; /* culprit, or NULL */
    struct hang_diagnosis *out;
};

/* Writes the summary and the details of `out`, whose other fields must be set. */
void describe_hang(const struct hang_analysis *analysis);
