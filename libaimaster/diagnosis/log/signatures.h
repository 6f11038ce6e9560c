/* What is known about errors: the libraries' messages, and what each one means. */
#pragma once

#include "diagnosis/category.h"
#include "diagnosis/diagnosis.h"

struct error_meaning {
    enum category category;
    enum verdict verdict;
    enum blame blame;
};

/* clang-format off */
#define IS(category, verdict, blame) {CATEGORY_##category, VERDICT_##verdict, BLAME_##blame}
/* clang-format on */

enum trait {
    /* It names a class of errors: a line near it may name the error itself. */
    TRAIT_VAGUE = 1 << 0,
    /* A line that has it is a death, with no traceback around it. */
    TRAIT_DEADLY = 1 << 1,
    /* Harmless messages have it too, so it never explains another line's error. */
    TRAIT_COMMON = 1 << 2,
    /* Mere wording: it counts only in an error that something else has found. */
    TRAIT_WORDING = 1 << 3,
    /* It only passes on another process's error. */
    TRAIT_WRAPPER = 1 << 4,
};

struct signature {
    struct error_meaning meaning;
    unsigned traits;
    const char *phrases; /* see phrases.h */
};

/* Where a line has several, the first wins. */
extern const struct signature signatures[];
extern const size_t signature_count;
