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
    /* It names only a class of errors. A line near it may name the error itself. */
    TRAIT_VAGUE = 1 << 0,
    /* A line that has it means that the process dies, even with no traceback around it. */
    TRAIT_DEADLY = 1 << 1,
    /* Harmless messages have it too, so it never explains another line's error. */
    TRAIT_COMMON = 1 << 2,
    /* A general phrase, which counts only inside an error that was found in another way. */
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
