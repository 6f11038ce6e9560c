#include "diagnosis/log/pattern.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"

static void compile(struct pattern *pattern)
{
    if (pattern->code) {
        return;
    }
    int error;
    PCRE2_SIZE offset;
    pattern->code =
        pcre2_compile((PCRE2_SPTR)pattern->source, PCRE2_ZERO_TERMINATED, 0, &error, &offset, NULL);
    if (pattern->code) {
        pattern->match = pcre2_match_data_create_from_pattern(pattern->code, NULL);
    }
    if (!pattern->match) {
        fprintf(stderr, "aimaster: cannot compile %s (at %zu)\n", pattern->source, offset);
        abort();
    }
    pcre2_jit_compile(pattern->code, PCRE2_JIT_COMPLETE);
}

bool pattern_find_in(struct pattern *pattern, const char *bytes, size_t size)
{
    compile(pattern);
    pattern->subject = bytes;
    pattern->groups =
        pcre2_match(pattern->code, (PCRE2_SPTR)bytes, size, 0, 0, pattern->match, NULL);
    return pattern->groups > 0;
}

bool pattern_find(struct pattern *pattern, const char *text)
{
    return pattern_find_in(pattern, text, PCRE2_ZERO_TERMINATED);
}

struct text_span pattern_group(const struct pattern *pattern, int group)
{
    const PCRE2_SIZE *offsets = pcre2_get_ovector_pointer(pattern->match) + 2 * group;
    if (group >= pattern->groups || offsets[0] == PCRE2_UNSET) {
        return (struct text_span){0};
    }
    return (struct text_span){pattern->subject + offsets[0], (int)(offsets[1] - offsets[0])};
}

int pattern_number(const struct pattern *pattern, int group, int otherwise)
{
    struct text_span digits = pattern_group(pattern, group);
    long number = digits.start ? strtol(digits.start, NULL, 10) : otherwise;
    return number > -INT_MAX && number < INT_MAX ? (int)number : otherwise;
}

void pattern_replace(struct pattern *pattern, const char *text, const char *replacement, char *out,
                     size_t capacity)
{
    compile(pattern);
    PCRE2_SIZE size = capacity;
    if (pcre2_substitute(pattern->code, (PCRE2_SPTR)text, PCRE2_ZERO_TERMINATED, 0,
                         PCRE2_SUBSTITUTE_GLOBAL | PCRE2_SUBSTITUTE_EXTENDED, pattern->match, NULL,
                         (PCRE2_SPTR)replacement, PCRE2_ZERO_TERMINATED, (PCRE2_UCHAR *)out,
                         &size) < 0) {
        text_copy(out, capacity, text);
    }
}
