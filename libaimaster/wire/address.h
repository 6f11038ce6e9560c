/* HOST:PORT, as users write it. */
#pragma once

#include <stdbool.h>

struct address {
    char host[256]; /* an IPv6 one keeps its brackets */
    int port;
};

/* Also takes "tcp://" in front, and ":PORT" or "*:PORT" for every interface. */
bool address_parse(const char *text, struct address *out);

/* A name, or an address; one of IPv6 in brackets. */
bool address_host_is_valid(const char *host);

/* Whether only this machine can reach it. */
bool address_host_is_loopback(const char *host);

/* Why it cannot be connected to now, or NULL. It may wait for a name server. */
const char *address_error(const struct address *address);

/* A new string. */
char *address_text(const struct address *address);

/* Returns a listening socket and sets the address to where others can reach it,
 * or returns -1 with a new string in *error. Port 0 picks a free one. */
int address_listen(struct address *address, char **error);
