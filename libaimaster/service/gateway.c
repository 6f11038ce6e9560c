#include "service/gateway.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/keyvalq_struct.h>
#include <event2/listener.h>
#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "service/api.h"
#include "service/dlc.h"

#define BODY_MAX (1024 * 1024)
#define CLIENT_KEPT_MS 3000
#define JSON_TYPE "application/json; charset=utf-8"

static const char *method_name(enum evhttp_cmd_type method)
{
    return method == EVHTTP_REQ_GET    ? "GET"
           : method == EVHTTP_REQ_POST ? "POST"
           : method == EVHTTP_REQ_PUT  ? "PUT"
                                       : "DELETE";
}

/* Returns NULL for a malformed query. The signature check and the actions both use this result, so
 * they cannot read the query differently. */
static json_t *parse_query(const char *text)
{
    struct evkeyvalq pairs;
    json_t *query = evhttp_parse_query_str(text ? text : "", &pairs) == 0 ? json_object() : NULL;
    for (const struct evkeyval *pair = pairs.tqh_first; pair && query; pair = pair->next.tqe_next) {
        if (json_object_set_new(query, pair->key, json_string(pair->value)) != 0) {
            json_decref(query);
            query = NULL;
        }
    }
    evhttp_clear_headers(&pairs);
    return query;
}

static json_t *answer(struct gateway *gateway, struct evhttp_request *http)
{
    const struct evhttp_uri *uri = evhttp_request_get_evhttp_uri(http);
    struct evbuffer *body = evhttp_request_get_input_buffer(http);
    size_t size = evbuffer_get_length(body);
    const struct signed_request request = {.method = method_name(evhttp_request_get_command(http)),
                                           .path = evhttp_uri_get_path(uri),
                                           .query = parse_query(evhttp_uri_get_query(uri)),
                                           .headers = evhttp_request_get_input_headers(http),
                                           .body =
                                               size ? (const char *)evbuffer_pullup(body, -1) : "",
                                           .body_size = size};
    json_t *error = request.query ? signature_check(&request, gateway->key, gateway->queue->store)
                                  : dlc_error(DLC_INVALID_PARAMETER,
                                              "the query is not NAME=VALUE pairs in UTF-8");
    json_t *reply = error ? error : api_answer(gateway->queue, &request);
    json_decref(request.query);
    return reply;
}

static void on_request(struct evhttp_request *request, void *data)
{
    json_t *reply = answer(data, request);
    int status = dlc_http_status(reply);
    char *text = dlc_reply_text(reply);
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    evhttp_add_header(headers, "Content-Type", JSON_TYPE);
    /* With keep-alive, a client could send its next request just as we close its connection for
     * being old. */
    evhttp_add_header(headers, "Connection", "close");
    evbuffer_add(evhttp_request_get_output_buffer(request), text, strlen(text));
    evhttp_send_reply(request, status, NULL, NULL);
    free(text);
}

static bool has_at(struct evbuffer *buffer, size_t offset, const char *text)
{
    struct evbuffer_ptr place;
    char found[16];
    return evbuffer_ptr_set(buffer, &place, offset, EVBUFFER_PTR_SET) == 0 &&
           evbuffer_copyout_from(buffer, &place, found, strlen(text)) == (ssize_t)strlen(text) &&
           memcmp(found, text, strlen(text)) == 0;
}

/* evhttp answers the requests that it refuses by itself with a page of HTML, on which the SDK would
 * fail without naming the cause. libevent 2.1 has no hook for that, so the page is replaced before
 * it is sent. */
static void replace_error_page(struct evbuffer *output, const struct evbuffer_cb_info *change,
                               void *data)
{
    (void)data;
    static const char last_line[] = "</HTML>\n";
    size_t size = evbuffer_get_length(output);
    if (change->n_added < strlen(last_line) ||
        !has_at(output, size - strlen(last_line), last_line)) {
        return;
    }
    json_t *error =
        has_at(output, strlen("HTTP/1.1 "), "413")
            ? dlc_error(DLC_TOO_LARGE, "the body is larger than %d bytes", BODY_MAX)
            : dlc_error(DLC_BAD_REQUEST, "the request is not a GET, POST, PUT or DELETE in plain "
                                         "HTTP, or its headers are too long");
    int status = dlc_http_status(error);
    char *text = dlc_reply_text(error);
    evbuffer_unfreeze(output, true);
    evbuffer_drain(output, size);
    evbuffer_freeze(output, true);
    evbuffer_add_printf(output,
                        "HTTP/1.1 %d Refused\r\nContent-Type: " JSON_TYPE
                        "\r\nContent-Length: %zu\r\nConnection: close\r\n\r\n%s",
                        status, strlen(text), text);
    free(text);
}

/* Accepting a client over the limit would close the oldest connection. So while that one is recent
 * or is owed a reply, new connections wait in the kernel's backlog. */
static void limit_accepts(struct gateway *gateway)
{
    struct clients *clients = &gateway->clients;
    if (clients->count == CLIENTS_MAX &&
        (clock_monotonic_ms() - clients->items[0].since_ms < CLIENT_KEPT_MS ||
         clients_are_owed(clients))) {
        evconnlistener_disable(gateway->listener);
    } else {
        evconnlistener_enable(gateway->listener);
    }
}

static struct bufferevent *on_connection(struct event_base *base, void *data)
{
    struct gateway *gateway = data;
    struct bufferevent *stream = clients_admit(base, &gateway->clients);
    limit_accepts(gateway);
    bufferevent_setwatermark(stream, EV_READ, 0, 2 * BODY_MAX);
    evbuffer_add_cb(bufferevent_get_output(stream), replace_error_page, NULL);
    return stream;
}

/* accept fails when no descriptor is left. Stop listening until the next tick. */
static void on_accept_error(struct evconnlistener *listener, void *data)
{
    (void)data;
    evconnlistener_disable(listener);
}

void gateway_open(struct gateway *gateway, struct event_base *base, int listener)
{
    struct evhttp *http = gateway->http = evhttp_new(base);
    gateway->listener = evconnlistener_new(base, NULL, NULL, LEV_OPT_CLOSE_ON_FREE, 0, listener);
    evhttp_bind_listener(http, gateway->listener);
    evconnlistener_set_error_cb(gateway->listener, on_accept_error);
    clients_limit(&gateway->clients, http);
    evhttp_set_bevcb(http, on_connection, gateway);
    evhttp_set_max_body_size(http, BODY_MAX);
    /* A client reads no reply until it has sent its body, so one that is too large is skipped. */
    evhttp_set_flags(http, EVHTTP_SERVER_LINGERING_CLOSE);
    evhttp_set_allowed_methods(http, EVHTTP_REQ_GET | EVHTTP_REQ_POST | EVHTTP_REQ_PUT |
                                         EVHTTP_REQ_DELETE);
    evhttp_set_gencb(http, on_request, gateway);
}

void gateway_tick(struct gateway *gateway)
{
    clients_sweep(&gateway->clients);
    limit_accepts(gateway);
}

void gateway_close(struct gateway *gateway)
{
    clients_drop_all(&gateway->clients);
    evhttp_free(gateway->http);
}
