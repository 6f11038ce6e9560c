/* Text that came from a job, made safe to show and to store. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* A new string of valid UTF-8: `bytes` without invalid sequences, colour codes, and control
 * characters other than newline and tab. */
char *text_printable(const char *bytes, size_t size);

/* The same, with the secrets in its URLs masked. Use it for all text except paths and ids that must
 * still work afterwards. */
char *text_clean(const char *bytes, size_t size);

/* Applies text_clean to as much of `source` as fits, and copies the result, which may be
 * shorter. */
void text_copy_clean(char *target, size_t capacity, const char *source);
#define TEXT_COPY_CLEAN(array, source) text_copy_clean((array), sizeof(array), (source))

/* Copies as much of `source` as fits, and always terminates. */
void text_copy(char *target, size_t capacity, const char *source);
#define TEXT_COPY(array, source) text_copy((array), sizeof(array), (source))

/* A new string without leading and trailing white space. */
char *trimmed(const char *text, size_t length);

/* Converts ASCII letters to lower case, in place. */
void text_lower(char *text);

/* FNV-1a, continued from `hash`. The algorithm must never change, because errors' fingerprints are
 * stored in journals. */
#define TEXT_HASH_START UINT64_C(0xcbf29ce484222325)
uint64_t text_hash(uint64_t hash, const char *bytes, size_t size);
