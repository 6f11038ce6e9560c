/* The job's secret token, and the CURVE keys that are derived from it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define KEY_SIZE 32

struct key_pair {
    unsigned char public[KEY_SIZE];
    unsigned char secret[KEY_SIZE];
};

/* Both key pairs are derived from the token. Nobody can make either without it. */
struct keys {
    struct key_pair coordinator;
    struct key_pair peer;
    char source[512]; /* "AIMASTER_TOKEN", or the file's path */
};

/* The token is $AIMASTER_TOKEN, else RUN_DIR/token if there is one, else the user's
 * file. With `make`, a missing user's file is made; where it cannot be, RUN_DIR/token is.
 * `run_dir` may be NULL. Returns false with a new string in *error. */
bool keys_find(struct keys *out, const char *run_dir, bool make, char **error);

void keys_derive(struct keys *out, const char *token);
void keys_invent(struct keys *out); /* from a token that nobody else has */

/* Writes asterisks over the token that keys_find has found, for programs that print it. */
void token_mask(char *bytes, size_t size);

/* How many of the last bytes could be the start of the token. Less than TOKEN_CUT_MAX. */
#define TOKEN_CUT_MAX 256
size_t token_cut_short(const char *bytes, size_t size);
