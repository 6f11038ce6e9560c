#include "wire/token.h"

#include <errno.h>
#include <fcntl.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/files.h"
#include "base/text.h"

#define TOKEN_FILE_MAX 4096
#define BOM "\xef\xbb\xbf"

/* A shorter token is not masked, since it could well be an ordinary word of the output. */
#define SHORTEST_MASKED 8

static char *token_in_use;

static void derive_pair(struct key_pair *pair, const char *token, const char *purpose)
{
    crypto_generichash(pair->secret, KEY_SIZE, (const unsigned char *)token, strlen(token),
                       (const unsigned char *)purpose, strlen(purpose));
    crypto_scalarmult_base(pair->public, pair->secret);
}

void keys_derive(struct keys *out, const char *token)
{
    if (sodium_init() < 0) {
        abort();
    }
    derive_pair(&out->coordinator, token, "aimaster coordinator key 1");
    derive_pair(&out->peer, token, "aimaster peer key 1");
}

/* Editors, `echo` and Kubernetes Secrets add line ends that are no part of it. */
static char *tidy(const char *text)
{
    text += strncmp(text, BOM, strlen(BOM)) == 0 ? strlen(BOM) : 0;
    char *token = trimmed(text, strlen(text));
    if (!*token) {
        free(token);
        return NULL;
    }
    return token;
}

static void invent(char token[2 * KEY_SIZE + 1])
{
    unsigned char random[KEY_SIZE];
    randombytes_buf(random, sizeof random);
    sodium_bin2hex(token, 2 * KEY_SIZE + 1, random, sizeof random);
}

void keys_invent(struct keys *out)
{
    char token[2 * KEY_SIZE + 1];
    invent(token);
    keys_derive(out, token);
}

/* The file is written in full and then linked into place, since nodes that share a home directory
 * all try at once. */
static int make_file(char *path)
{
    char hex[2 * KEY_SIZE + 1];
    invent(hex);
    char *temporary = alloc_printf("%s.XXXXXX", path);
    int error = files_make_parents(path, 0700);
    int fd = error ? -1 : mkostemp(temporary, O_CLOEXEC);
    if (!error &&
        (fd < 0 || dprintf(fd, "%s\n", hex) < 0 || fsync(fd) != 0 || link(temporary, path) != 0)) {
        error = errno == EEXIST ? 0 : errno;
    }
    if (fd >= 0) {
        close(fd);
        unlink(temporary);
    }
    free(temporary);
    return error;
}

/* Returns why the file gives no token, or NULL. */
static const char *read_file(const char *path, char **token)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) {
        return strerror(errno);
    }
    char text[TOKEN_FILE_MAX + 1] = "";
    struct stat file;
    ssize_t size = fstat(fd, &file) == 0 ? read(fd, text, TOKEN_FILE_MAX) : -1;
    int error = errno;
    close(fd);
    if (size < 0) {
        return strerror(error);
    }
    if (file.st_mode & 077) {
        return "others may read or change it; chmod 600 mends that";
    }
    if (size == TOKEN_FILE_MAX || strlen(text) != (size_t)size) {
        return "it is not one short line of UTF-8";
    }
    *token = tidy(text);
    return *token ? NULL : "it is empty";
}

/* Returns NULL, and adds to *error, if that fails. */
static char *from_file(struct keys *out, char *path, bool make, char **error)
{
    char *token = NULL;
    int unmade = make && access(path, F_OK) != 0 ? make_file(path) : 0;
    const char *problem = unmade ? strerror(unmade) : read_file(path, &token);
    if (problem) {
        char *so_far = *error;
        *error = alloc_printf("%s; %s: %s", so_far, path, problem);
        free(so_far);
    }
    TEXT_COPY(out->source, path);
    return token;
}

static char *users_path(void)
{
    const char *config = getenv("XDG_CONFIG_HOME");
    const char *home = getenv("HOME");
    if (config && *config == '/') { /* the XDG specification says to ignore a relative path */
        return alloc_printf("%s/aimaster/token", config);
    }
    return home && *home ? alloc_printf("%s/.config/aimaster/token", home) : NULL;
}

/* Under `sudo -E`, what root made in the user's home would lock the user out. */
static bool home_is_anothers(void)
{
    const char *home = getenv("HOME");
    struct stat directory;
    return geteuid() == 0 && home && stat(home, &directory) == 0 && directory.st_uid != 0;
}

bool keys_find(struct keys *out, const char *run_dir, bool make, char **error)
{
    const char *given = getenv("AIMASTER_TOKEN");
    char *token = given ? tidy(given) : NULL;
    char *users = users_path();
    char *jobs = run_dir ? alloc_printf("%s/token", run_dir) : NULL;
    TEXT_COPY(out->source, "AIMASTER_TOKEN");
    *error = alloc_copy("no token: AIMASTER_TOKEN is not set");
    bool in_run_dir = jobs && access(jobs, F_OK) == 0;
    if (!token && users && !in_run_dir) {
        token = from_file(out, users, make && !home_is_anothers(), error);
    }
    /* If the user's file exists but cannot be used, that is an error, and no other token is
     * tried. */
    if (!token && jobs && (in_run_dir || (make && (!users || access(users, R_OK) != 0)))) {
        token = from_file(out, jobs, make, error);
    }
    if (token) {
        keys_derive(out, token);

        free(*error);
        *error = NULL;
    }
    free(token_in_use);
    token_in_use = token;
    free(users);
    free(jobs);
    return !*error;
}

void token_mask(char *bytes, size_t size)
{
    size_t length = token_in_use ? strlen(token_in_use) : 0;
    for (char *at = bytes; length >= SHORTEST_MASKED &&
                           (at = memmem(at, size - (size_t)(at - bytes), token_in_use, length));
         at += length) {
        memset(at, '*', length);
    }
}

size_t token_cut_short(const char *bytes, size_t size)
{
    size_t length = token_in_use ? strlen(token_in_use) : 0;
    size_t cut = length < SHORTEST_MASKED ? 0 : MIN(size, MIN(length, TOKEN_CUT_MAX) - 1);
    while (cut > 0 && memcmp(bytes + size - cut, token_in_use, cut) != 0) {
        cut--;
    }
    return cut;
}
