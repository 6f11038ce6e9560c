/* Regular expressions that are compiled when first used, so that a death pays
 * only for those that its output needs. */
#pragma once

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdbool.h>

/* Define one as `static struct pattern name = {.source = "..."}`. */
struct pattern {
    const char *source;
    pcre2_code *code;
    pcre2_match_data *match;
    const char *subject;
    int groups;
};

struct text_span {
    const char *start; /* NULL for a group that took no part */
    int size;
};

bool pattern_find(struct pattern *pattern, const char *text);
bool pattern_find_in(struct pattern *pattern, const char *bytes, size_t size);

/* A group of the last successful pattern_find(). */
struct text_span pattern_group(const struct pattern *pattern, int group);
int pattern_number(const struct pattern *pattern, int group, int otherwise);

/* Replaces every match. `replacement` is in PCRE2's extended syntax. */
void pattern_replace(struct pattern *pattern, const char *text, const char *replacement, char *out,
                     size_t capacity);
