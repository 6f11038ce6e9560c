#include "base/url.h"

#include <ctype.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>

#include "base/alloc.h"

#define TOKEN_LEAST 16  /* a user name this long may be a token or a key's id */
#define OPAQUE_LEAST 32 /* a value this long is masked under any name, unless it is a path */
#define NAME_MOST 64

/* A parameter is secret if "^name$", with its name in lower case, contains one of these. */
static const struct {
    const char *part;
    bool anywhere; /* even with no `?` before it, as in a connection string or a URL's last part */
} secret_names[] = {
    {"signature", true}, {"^sig$", true},      {"passw", true},  {"pwd", true},
    {"secret", true},    {"credential", true}, {"token$", true}, {"accountkey", true},
    {"accesskey", true}, {"token", false},     {"key", false},   {"sig", false},
    {"pass", false},     {"auth", false},      {"hmac", false},  {"jwt", false},
    {"policy", false},   {"session", false},   {"^sas", false},  {"^code$", false},
    {"accessid", false}, {"ticket", false},
};

/* Webhooks, whose secret is the part of the path that follows. */
static const char *const secret_paths[] = {"hooks.slack.com/services/", "discord.com/api/webhooks/",
                                           "api.telegram.org/bot", "webhook.office.com/webhookb2/"};

/* In these schemes, the name before `@` is a container or an account, and not a token. */
static const char *const schemes_with_names[] = {"abfs", "abfss", "wasb",  "wasbs",
                                                 "ssh",  "sftp",  "docker"};

/* These schemes have no passwords. A port that is not a number, such as `None`, is then the user's
 * mistake, and must stay visible. */
static const char *const schemes_without_passwords[] = {"tcp", "env", "file", "docker", "grpc"};

static const char *const schemes_with_paths[] = {"http", "https", "ssh", "docker", "hdfs"};

/* In text with no scheme, one of these and a colon is followed by an e-mail address, and not by a
 * password. */
static const char *const address_labels[] = {"mailto", "email", "e-mail", "mail",    "from",
                                             "to",     "cc",    "author", "contact", "owner"};

/* These follow the `@` in an image's digest or in a stack's symbol, and are not hostnames. */
static const char *const not_hosts[] = {"sha256", "sha384", "sha512", "plt", "got"};

struct byte_range {
    char *start;
    char *end;
};

static size_t size_of(struct byte_range span)
{
    return (size_t)(span.end - span.start);
}

static bool is_among(char byte, const char *set)
{
    return byte && strchr(set, byte);
}

/* The first byte that is in `set`, or the end. */
static char *find(struct byte_range span, const char *set)
{
    while (span.start < span.end && !is_among(*span.start, set)) {
        span.start++;
    }
    return span.start;
}

static bool has(struct byte_range span, const char *set)
{
    return find(span, set) < span.end;
}

static char *find_text(struct byte_range span, const char *text)
{
    char *found = memmem(span.start, size_of(span), text, strlen(text));
    return found ? found : span.end;
}

static bool starts_with(struct byte_range span, const char *text)
{
    return size_of(span) >= strlen(text) && strncasecmp(span.start, text, strlen(text)) == 0;
}

static bool ends_with_any(struct byte_range span, const char *const *texts, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        size_t length = strlen(texts[i]);
        if (size_of(span) >= length && strncasecmp(span.end - length, texts[i], length) == 0) {
            return true;
        }
    }
    return false;
}

static bool equals_any(struct byte_range span, const char *const *texts, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (size_of(span) == strlen(texts[i]) && starts_with(span, texts[i])) {
            return true;
        }
    }
    return false;
}

/* The first byte that is neither a letter, a digit nor in `set`, or the end. */
static char *skip_name(struct byte_range span, const char *set)
{
    while (span.start < span.end &&
           (isalnum((unsigned char)*span.start) || is_among(*span.start, set))) {
        span.start++;
    }
    return span.start;
}

static void mask(struct byte_range span)
{
    memset(span.start, '*', size_of(span));
}

/* Drops trailing punctuation, which belongs to the sentence around the URL. */
static struct byte_range trim(struct byte_range span)
{
    while (span.end > span.start && is_among(span.end[-1], "'),.:;]}\\")) {
        span.end--;
    }
    return span;
}

/* Whether the text after the first colon cannot be a port number. */
static bool has_password(struct byte_range authority)
{
    struct byte_range port = {find(authority, ":"), trim(authority).end};
    if (port.start >= port.end || *authority.start == '[') {
        return false;
    }
    char *at = port.start + 1;
    while (at < port.end && isdigit((unsigned char)*at)) {
        at++;
    }
    return at - port.start > 6 || at == port.start + 1 || (at < port.end && !is_among(*at, ",;'"));
}

/* The `@` that ends the user and password, or NULL. People leave `/`, `?`, `#` and `@` in a
 * password unescaped, so it may lie past what looks like the host. */
static char *find_at_sign(struct byte_range scheme, struct byte_range url,
                          struct byte_range authority)
{
    char *first = memrchr(authority.start, '@', size_of(authority));
    char *last = memrchr(url.start, '@', size_of(url));
    bool is_web = ends_with_any(scheme, schemes_with_paths, COUNT_OF(schemes_with_paths));
    bool ends_at_domain =
        last &&
        has((struct byte_range){last, find((struct byte_range){last, url.end}, "/?#")}, ".");
    if (!first) {
        /* On the web, an `@` after a port is more often part of the path. */
        bool is_web_path = is_web && authority.end < url.end && *authority.end != '#' &&
                           (has(authority, ".") || !ends_at_domain);
        bool is_port = *authority.start == '[' || !has(authority, ":") || is_web_path;
        return has_password(authority) || !is_port ? last : NULL;
    }
    bool host_follows = is_web && has((struct byte_range){first, authority.end}, ".:");
    return host_follows || !has((struct byte_range){url.start, first}, ":") ? first : last;
}

static void mask_user(struct byte_range scheme, struct byte_range user_info)
{
    char *colon = find(user_info, ":");
    if (user_info.end - colon > 1) {
        bool is_name = colon - user_info.start < TOKEN_LEAST;
        mask((struct byte_range){is_name ? colon + 1 : user_info.start, user_info.end});
    } else if (!ends_with_any(scheme, schemes_with_names, COUNT_OF(schemes_with_names))) {
        mask(user_info);
    }
}

/* Handles a URL that is cut off before any `@`. What is left may be the start of a password or a
 * token. */
static void mask_cut_user(struct byte_range scheme, struct byte_range user_info)
{
    if (ends_with_any(scheme, schemes_without_passwords, COUNT_OF(schemes_without_passwords))) {
        return;
    }
    struct byte_range authority = {user_info.start, find(user_info, "/?#")};
    bool like_token = size_of(user_info) >= TOKEN_LEAST / 2 && !has(user_info, "./?#:") &&
                      has(user_info, "_ABCDEFGHIJKLMNOPQRSTUVWXYZ");
    if (has_password(authority) || like_token) {
        mask_user(scheme, trim(user_info));
    }
}

/* `url` starts after the `://`. */
static void mask_url(struct byte_range scheme, struct byte_range url, bool cut)
{
    char *at_sign = find_at_sign(scheme, url, (struct byte_range){url.start, find(url, "/?#")});
    if (at_sign) {
        mask_user(scheme, (struct byte_range){url.start, at_sign});
    } else if (cut) {
        mask_cut_user(scheme, url);
    }
    for (size_t i = 0; i < COUNT_OF(secret_paths); i++) {
        char *path = find_text(url, secret_paths[i]);
        if (path < url.end) {
            mask(trim((struct byte_range){path + strlen(secret_paths[i]), url.end}));
        }
    }
}

/* Returns the position after the next `://`, whose slashes JSON may have escaped, and sets *colon
 * to its start. Returns NULL if there is none. */
static char *find_url(struct byte_range text, char **colon)
{
    for (; (*colon = find(text, ":")) < text.end; text.start = *colon + 1) {
        struct byte_range rest = {*colon, text.end};
        if (starts_with(rest, "://") || starts_with(rest, ":\\/\\/")) {
            return *colon + ((*colon)[1] == '/' ? 3 : 5);
        }
    }
    return NULL;
}

static void mask_urls(struct byte_range word, bool cut)
{
    char *colon;
    for (char *start = find_url(word, &colon); start;) {
        struct byte_range scheme = {word.start, colon};
        char *next = find_url((struct byte_range){start, word.end}, &colon);
        mask_url(scheme, (struct byte_range){start, next ? colon : word.end}, cut && !next);
        start = next;
    }
}

/* How much the text after an `@` looks like a server, from least to most. */
enum host_kind { HOST_NONE, HOST_BARE, HOST_WITH_PATH, HOST_CERTAIN };

/* Whether the name is a version, as in `npm:package@1.2` or `@v4`. An IPv4 address has three dots,
 * and is not one. */
static bool is_version(struct byte_range name)
{
    name.start += *name.start == 'v';
    int dots = 0;
    for (const char *at = name.start; at < name.end; at++) {
        if (*at != '.' && !isdigit((unsigned char)*at)) {
            return false;
        }
        dots += *at == '.';
    }
    return dots < 3;
}

static enum host_kind classify_host(struct byte_range text)
{
    struct byte_range name = {text.start, skip_name(text, "._-")};
    struct byte_range rest = {name.end, text.end};
    if (starts_with(text, "[") || starts_with(text, "tcp(")) { /* IPv6, and Go's MySQL driver */
        return HOST_WITH_PATH;
    }
    if (size_of(name) == 0 || is_version(name) || starts_with(name, "GLIBC") ||
        equals_any(name, not_hosts, COUNT_OF(not_hosts))) {
        return HOST_NONE;
    }
    if (size_of(rest) > 1 && *rest.start == ':' && isdigit((unsigned char)rest.start[1])) {
        return HOST_CERTAIN;
    }
    if (starts_with(rest, "/") || starts_with(rest, "?")) {
        return has(name, ".") ? HOST_CERTAIN : HOST_WITH_PATH;
    }
    return size_of(rest) == 0 || is_among(*rest.start, "'),:;]}\\`") ? HOST_BARE : HOST_NONE;
}

/* Text that may be the `user:password` of a URL with no scheme. */
struct login {
    struct byte_range user; /* start is NULL if there is none */
    char *unmasked;         /* the password, from where it is not yet masked */
    bool only_digits;       /* as in `cuda:0@node-7` */
    bool like_code;         /* as in `x[1:n]@w` or `git@host:org/repo@main` */
};

static bool is_login(const struct login *login, struct byte_range host)
{
    ptrdiff_t password_size = host.start - login->user.end - 2;
    if (password_size < (login->only_digits ? 4 : 1)) {
        return false;
    }
    bool ambiguous =
        login->only_digits || equals_any(login->user, address_labels, COUNT_OF(address_labels));
    return classify_host(host) >= (login->like_code ? HOST_CERTAIN
                                   : ambiguous      ? HOST_WITH_PATH
                                                    : HOST_BARE);
}

/* Masks the password in `user:password@host/path`. Ordinary text can have that form too, so the
 * less the first part looks like a password, the more the last must look like a server. */
static void mask_logins(struct byte_range word)
{
    struct login login = {0};
    for (char *at = word.start; at < word.end; at++) {
        if (at == word.start || is_among(at[-1], "'([{<=,;&`") ||
            (!login.user.start && at[-1] == '@')) {
            struct byte_range user = {at, skip_name((struct byte_range){at, word.end}, "._-+%")};
            if (size_of(user) > 0 && word.end - user.end > 1 && *user.end == ':' &&
                !is_among(user.end[1], ":/\\")) {
                login = (struct login){.user = user, .unmasked = user.end + 1, .only_digits = true};
                at = user.end;
                continue;
            }
        }
        if (starts_with((struct byte_range){at, word.end}, "://")) {
            login = (struct login){0};
        } else if (*at == '@' && login.user.start &&
                   is_login(&login, (struct byte_range){at + 1, word.end})) {
            mask((struct byte_range){login.unmasked, at});
            login.unmasked = at;
        }
        login.only_digits &= isdigit((unsigned char)*at) != 0;
        login.like_code |= is_among(*at, "/\\'()[]{},;");
    }
}

/* Decodes one byte of a URL, and returns its size there. Each level of nesting escapes the `%`
 * again, so that `:` is `%3A`, `%253A` and so on. */
static size_t decode_byte(struct byte_range text, char *byte)
{
    *byte = *text.start;
    char *digits = text.start + 1;
    while (*byte == '%' && starts_with((struct byte_range){digits, text.end}, "25")) {
        digits += 2;
    }
    if (*byte != '%' || text.end - digits < 2 || !isxdigit((unsigned char)digits[0]) ||
        !isxdigit((unsigned char)digits[1])) {
        return 1;
    }
    char decoded = (char)strtol((char[]){digits[0], digits[1], '\0'}, NULL, 16);
    if (decoded == '*') {
        return 1; /* decoded, it would be mistaken for a masked byte */
    }
    *byte = decoded;
    return (size_t)(digits + 2 - text.start);
}

/* A URL that is a parameter of another URL is percent-encoded. So we mask a decoded copy, and then
 * the same places in the original. */
static void mask_encoded_urls(struct byte_range word, bool cut)
{
    char *copy = alloc(size_of(word));
    struct byte_range decoded = {copy, copy};
    for (struct byte_range rest = word; rest.start < rest.end;) {
        rest.start += decode_byte(rest, decoded.end++);
    }
    mask_urls(decoded, cut);
    mask_logins(decoded);
    for (char byte; word.start < word.end; decoded.start++) {
        size_t size = decode_byte(word, &byte);
        if (*decoded.start == '*') {
            mask((struct byte_range){word.start, word.start + size});
        }
        word.start += size;
    }
    free(copy);
}

static bool is_secret(struct byte_range name, struct byte_range value, bool in_query)
{
    char lower[NAME_MOST + 3] = "^";
    for (size_t i = 0; i < size_of(name); i++) {
        lower[i + 1] = (char)tolower((unsigned char)name.start[i]);
    }
    lower[size_of(name) + 1] = '$';
    for (size_t i = 0; i < COUNT_OF(secret_names); i++) {
        if ((in_query || secret_names[i].anywhere) && strstr(lower, secret_names[i].part)) {
            return true;
        }
    }
    return in_query && size_of(value) >= OPAQUE_LEAST && !has(value, "/.");
}

/* The size of the parameter separator at the start of `text`, or 0. A separator is escaped in JSON,
 * and in a URL that is a parameter of another. */
static size_t separator_size(struct byte_range text)
{
    if (is_among(*text.start, "?&;#")) {
        return 1;
    }
    if (starts_with(text, "%3F") || starts_with(text, "%26")) {
        return 3;
    }
    return starts_with(text, "\\u0026") ? 6 : 0;
}

/* `text` starts at the name. Returns where to look for the next parameter. */
static char *mask_parameter(struct byte_range text, bool in_query, bool ends_at_semicolon)
{
    struct byte_range name = {text.start, text.start};
    while (name.end < text.end && size_of(name) < NAME_MOST &&
           (isalnum((unsigned char)*name.end) || is_among(*name.end, "_-."))) {
        name.end++;
    }
    struct byte_range rest = {name.end, text.end};
    size_t equals_size = starts_with(rest, "=") ? 1 : starts_with(rest, "%3D") ? 3 : 0;
    if (equals_size == 0) {
        return name.end;
    }
    struct byte_range value = {name.end + equals_size, name.end + equals_size};
    while (value.end < text.end && !separator_size((struct byte_range){value.end, text.end})) {
        value.end++;
    }
    if (!is_secret(name, value, in_query)) {
        return value.end;
    }
    value.end = find((struct byte_range){value.end, text.end}, ends_at_semicolon ? "&;" : "&");
    mask(trim(value));
    return value.end;
}

/* Error messages often quote only a URL's path and query, so this needs no scheme. */
static void mask_parameters(struct byte_range word)
{
    bool in_query = false;
    bool is_url = find_text(word, "://") < word.end;
    char *at = has(word, "&;") ? mask_parameter(word, false, true) : word.start;
    while (at < word.end) {
        size_t size = separator_size((struct byte_range){at, word.end});
        in_query |= *at == '?' || (size > 0 && is_url);
        at = size ? mask_parameter((struct byte_range){at + size, word.end}, in_query, *at == ';')
                  : at + 1;
    }
}

/* Quotes and angle brackets enclose a URL, unless they are in its password. */
static bool ends_word(struct byte_range rest, bool in_url)
{
    if (*rest.start != '<' && *rest.start != '>' && *rest.start != '"') {
        return (unsigned char)*rest.start <= ' ';
    }
    rest.end = size_of(rest) > NAME_MOST ? rest.start + NAME_MOST : rest.end;
    rest.start++;
    const char *next = find(rest, "@ \t\r\n\"");
    return !in_url || next == rest.end || *next != '@';
}

/* Whether a `://`, an `@` or a parameter may start here. Few words have one. The others must be
 * skipped quickly, because a restart waits while the end of the failed instance's output is
 * masked. */
static bool is_url_syntax(const char *at, const char *end)
{
    switch (*at) {
    case '@':
    case '?':
    case '&':
    case ';':
    case '\\':
        return true;
    case '#':
        return at + 1 < end && isalpha((unsigned char)at[1]);
    case ':':
        return at + 1 < end && at[1] == '/';
    case '%':
        return at + 1 < end && at[1] >= '2' && at[1] <= '4';
    default:
        return false;
    }
}

void url_mask(char *bytes, size_t size)
{
    char *end = bytes + size;
    for (struct byte_range word = {bytes, bytes}; word.end < end;) {
        bool marked = false;
        for (word.start = word.end;
             word.end < end && !ends_word((struct byte_range){word.end, end}, marked); word.end++) {
            marked = marked || is_url_syntax(word.end, end);
        }
        if (marked) {
            struct byte_range rest = {word.end, end};
            bool cut = word.end == end || starts_with(rest, " ...") ||
                       ends_with_any(word, &(const char *){"..."}, 1);
            mask_urls(word, cut);
            mask_logins(word);
            if (has(word, "%")) {
                mask_encoded_urls(word, cut);
            }
            mask_parameters(word);
        }
        word.end += word.end < end;
    }
}
