#include "service/signature.h"

#include <sodium.h>
#include <string.h>

#include "base/alloc.h"
#include "base/text.h"
#include "service/dlc.h"

#define ALGORITHM "ACS3-HMAC-SHA256"
#define DATE_HEADER "x-acs-date"
#define NONCE_HEADER "x-acs-signature-nonce"
#define FRESH_S (15 * 60)
#define HEX_SIZE (2 * crypto_hash_sha256_BYTES + 1)

struct authorization {
    char id[256];
    char headers[1024]; /* the names of those that are signed, with semicolons between */
    char signature[HEX_SIZE];
};

static const char *header(const struct signed_request *request, const char *name)
{
    const char *value = evhttp_find_header(request->headers, name);
    return value ? value : "";
}

static bool is_signed(const struct authorization *authorization, const char *name)
{
    char *names = alloc_printf(";%s;", authorization->headers);
    char *wanted = alloc_printf(";%s;", name);
    bool found = strstr(names, wanted);
    free(names);
    free(wanted);
    return found;
}

static void put_hash(FILE *out, const char *bytes, size_t size)
{
    unsigned char hash[crypto_hash_sha256_BYTES];
    char hex[HEX_SIZE];
    crypto_hash_sha256(hash, (const unsigned char *)bytes, size);
    fputs(sodium_bin2hex(hex, sizeof hex, hash, sizeof hash), out);
}

static int compare_names(const void *one, const void *other)
{
    return strcmp(*(const char *const *)one, *(const char *const *)other);
}

static void put_query(FILE *out, json_t *query)
{
    ARRAY(const char *) names = {0};
    for (void *at = json_object_iter(query); at; at = json_object_iter_next(query, at)) {
        ARRAY_PUSH(names, json_object_iter_key(at));
    }
    if (names.count > 0) {
        qsort(names.items, names.count, sizeof *names.items, compare_names);
    }
    ARRAY_EACH (name, names) {
        char *value = evhttp_uriencode(dlc_text(query, *name), -1, false);
        fprintf(out, "%s%s=%s", name == names.items ? "" : "&", *name, value);
        free(value);
    }
    free(names.items);
}

static void put_headers(FILE *out, const struct signed_request *request, const char *names)
{
    char *list = alloc_copy(names);
    char *rest = list;
    for (const char *name; (name = strsep(&rest, ";"));) {
        char *value = trimmed(header(request, name), strlen(header(request, name)));
        fprintf(out, "%s:%s\n", name, value);
        free(value);
    }
    free(list);
}

static char *text_to_sign(const struct signed_request *request, const char *names)
{
    char *canonical;
    size_t size;
    FILE *out = open_memstream(&canonical, &size);
    fprintf(out, "%s\n%s\n", request->method, request->path);
    put_query(out, request->query);
    fputc('\n', out);
    put_headers(out, request, names);
    fprintf(out, "\n%s\n", names);
    put_hash(out, request->body, request->body_size);
    fclose(out);

    char *text;
    size_t length;
    out = open_memstream(&text, &length);
    fputs(ALGORITHM "\n", out);
    put_hash(out, canonical, size);
    fclose(out);
    free(canonical);
    return text;
}

static bool matches(const struct signed_request *request, const struct authorization *given,
                    const char *secret)
{
    char *text = text_to_sign(request, given->headers);
    crypto_auth_hmacsha256_state state;
    unsigned char mac[crypto_auth_hmacsha256_BYTES];
    char hex[HEX_SIZE];
    crypto_auth_hmacsha256_init(&state, (const unsigned char *)secret, strlen(secret));
    crypto_auth_hmacsha256_update(&state, (const unsigned char *)text, strlen(text));
    crypto_auth_hmacsha256_final(&state, mac);
    sodium_bin2hex(hex, sizeof hex, mac, sizeof mac);
    free(text);
    return sodium_memcmp(hex, given->signature, sizeof hex) == 0;
}

/* A nonce is stored for as long as its request's date would still be accepted. */
static json_t *check_freshness(const struct signed_request *request, struct store *store)
{
    time_t now = time(NULL);
    time_t date = dlc_parse_time(header(request, DATE_HEADER));
    if (date < now - FRESH_S || date > now + FRESH_S) {
        return dlc_error(DLC_STALE_DATE,
                         DATE_HEADER " is '%s', which is not within %d minutes of this "
                                     "machine's clock",
                         header(request, DATE_HEADER), FRESH_S / 60);
    }
    const char *given = header(request, NONCE_HEADER);
    char *nonce = trimmed(given, strlen(given)); /* as it was signed */
    bool used = false;
    bool kept = store_use_nonce(store, nonce, now, date + FRESH_S, &used);
    free(nonce);
    return !kept  ? store_error(store)
           : used ? dlc_error(DLC_USED_NONCE, "this " NONCE_HEADER " has been used before")
                  : NULL;
}

json_t *signature_check(const struct signed_request *request, const struct access_key *key,
                        struct store *store)
{
    struct authorization given = {0};
    if (sscanf(header(request, "Authorization"),
               ALGORITHM " Credential=%255[^,], SignedHeaders=%1023[^,], Signature=%64s", given.id,
               given.headers, given.signature) != 3) {
        return dlc_error(DLC_INCOMPLETE_SIGNATURE,
                         "the request is not signed with " ALGORITHM
                         "; older releases of the SDK use HMAC-SHA1, and need an upgrade");
    }
    static const char *const needed[] = {"host", DATE_HEADER, NONCE_HEADER};
    for (size_t i = 0; i < COUNT_OF(needed); i++) {
        if (!is_signed(&given, needed[i]) || !*header(request, needed[i])) {
            return dlc_error(DLC_INCOMPLETE_SIGNATURE, "the header %s must be there, and signed",
                             needed[i]);
        }
    }
    if (strcmp(given.id, key->id) != 0) {
        return dlc_error(DLC_UNKNOWN_KEY, "the access key id %s is not this service's", given.id);
    }
    if (!matches(request, &given, key->secret)) {
        return dlc_error(DLC_WRONG_SIGNATURE,
                         "the signature does not match: the secret is wrong, or a proxy has "
                         "changed the request (its Host arrived as '%s')",
                         header(request, "host"));
    }
    return check_freshness(request, store);
}
