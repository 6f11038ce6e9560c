/* DLC's formats for errors and times, and helpers for reading its JSON documents. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <time.h>

enum dlc_code {
    DLC_INVALID_PARAMETER,
    DLC_BAD_REQUEST,
    DLC_NOT_FOUND,
    DLC_TOO_LARGE,
    DLC_THROTTLING,
    DLC_INCOMPLETE_SIGNATURE,
    DLC_UNKNOWN_KEY,
    DLC_WRONG_SIGNATURE,
    DLC_STALE_DATE,
    DLC_USED_NONCE,
    DLC_INTERNAL_ERROR,
};

/* A reply that is an error. The message may quote any bytes. */
json_t *dlc_error(enum dlc_code code, const char *format, ...)
    __attribute__((format(printf, 2, 3), returns_nonnull));

int dlc_http_status(const json_t *reply);

/* Takes a reply, and returns it as a new string, with a RequestId. */
char *dlc_reply_text(json_t *reply);

/* As in 2021-01-12T14:35:01Z. */
json_t *dlc_time(time_t time);

/* Also accepts a fraction of a second, and an offset. Returns 0 if the text is no time. */
time_t dlc_parse_time(const char *text);

/* A member of an object, or "" or 0 if it has none of that type. */
const char *dlc_text(const json_t *object, const char *key);
json_int_t dlc_integer(const json_t *object, const char *key);

/* Whether `text` is one of `words`, which commas separate, in any letter case. */
bool dlc_is_among(const char *text, const char *words);

/* Visits each item of a JSON array. */
#define DLC_EACH(item, array)                                                                      \
    for (size_t item##_at = 0; ((item) = json_array_get(array, item##_at)); item##_at++)
