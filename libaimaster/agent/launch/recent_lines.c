#include "agent/launch/recent_lines.h"

#include <string.h>

#include "base/text.h"

#define DAY_S 86400

static bool is_digit(char byte)
{
    return byte >= '0' && byte <= '9';
}

/* The length of the digits at `at`, with the punctuation of dates and times between them. */
static size_t numeral_length(const char *at, const char *end)
{
    const char *next = at;
    while (next < end && (is_digit(*next) || (next + 1 < end && is_digit(next[1]) && *next &&
                                              strchr(":.,-/T_", *next)))) {
        next++;
    }
    return (size_t)(next - at);
}

/* 12:34, 1:02:03.456, 2025-03-14T02:11:07 */
static bool holds_clock(const char *numeral, size_t length)
{
    const char *colon = memchr(numeral, ':', length);
    size_t after = colon ? (size_t)(numeral + length - colon - 1) : 0;
    return after >= 2 && colon[1] <= '5' && is_digit(colon[2]) &&
           (after == 2 || !is_digit(colon[3]));
}

/* Seconds since 1970, with or without a fraction, or finer units. */
static bool is_epoch(const char *numeral, size_t length, uint64_t now_s)
{
    uint64_t seconds = 0;
    for (size_t i = 0; i < 10; i++) {
        if (i == length || !is_digit(numeral[i])) {
            return false;
        }
        seconds = seconds * 10 + (uint64_t)(numeral[i] - '0');
    }
    return seconds + DAY_S > now_s && seconds < now_s + DAY_S;
}

/* [  12.345] at the start of a line, as the kernel writes it. */
static bool is_uptime(const char *line, const char *numeral, size_t length, const char *end)
{
    const char *first = line + 1;
    while (first < numeral && *first == ' ') {
        first++;
    }
    return line[0] == '[' && first == numeral && numeral + length < end && numeral[length] == ']' &&
           memchr(numeral, '.', length);
}

static uint64_t hash_line(const char *line, size_t size, uint64_t now_s)
{
    const char *end = line + size;
    uint64_t hash = TEXT_HASH_START;
    for (const char *at = line; at < end;) {
        size_t length = 0;
        while (at + length < end && (unsigned char)at[length] > ' ' && !is_digit(at[length])) {
            length++;
        }
        if (length == 0 && is_digit(*at)) {
            length = numeral_length(at, end);
            if (holds_clock(at, length) || is_epoch(at, length, now_s) ||
                is_uptime(line, at, length, end)) {
                at += length;
                continue;
            }
        }
        hash = text_hash(hash, at, length);
        at += length ? length : 1; /* spacing and control characters do not count */
    }
    return hash;
}

bool recent_lines_add(struct recent_lines *recent, const char *line, size_t size, uint64_t now_s)
{
    uint64_t hash = hash_line(line, size, now_s);
    if (hash == TEXT_HASH_START) {
        return false; /* blank, or a timestamp alone */
    }
    for (size_t i = 0; i < RECENT_LINES; i++) {
        if (recent->hashes[i] == hash) {
            return false;
        }
    }
    recent->hashes[recent->next] = hash;
    recent->next = (recent->next + 1) % RECENT_LINES;
    return true;
}
