/* ACS3-HMAC-SHA256, with which Alibaba Cloud's SDKs sign a request. */
#pragma once

#include <event2/http.h>
#include <jansson.h>

#include "service/access_key.h"
#include "service/store.h"

struct signed_request {
    const char *method;
    const char *path; /* as it was sent */
    json_t *query;    /* decoded */
    const struct evkeyvalq *headers;
    const char *body;
    size_t body_size;
};

/* Returns an error, or NULL for a request that is signed with our key, is recent, and is no
 * replay. */
json_t *signature_check(const struct signed_request *request, const struct access_key *key,
                        struct store *store);
