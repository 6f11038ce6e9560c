#include "wire/address.h"

#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/self.h"
#include "base/text.h"

#define HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_"

bool address_parse(const char *text, struct address *out)
{
    text += strspn(text, " \t");
    text += strncasecmp(text, "tcp://", 6) == 0 ? 6 : 0;
    const char *colon = strrchr(text, ':');
    size_t length = colon ? (size_t)(colon - text) : 0;
    if (!colon || length >= sizeof out->host || colon[1] < '0' || colon[1] > '9') {
        return false;
    }
    char *end;
    long port = strtol(colon + 1, &end, 10);
    if (port > 65535 || end[strspn(end, " \t\r\n")] != '\0') {
        return false;
    }
    out->port = (int)port;
    text_copy(out->host, length + 1, text);
    if (length == 0 || strcmp(out->host, "*") == 0) {
        TEXT_COPY(out->host, "0.0.0.0");
        return true;
    }
    return address_host_is_valid(out->host);
}

bool address_host_is_valid(const char *host)
{
    size_t length = strlen(host);
    if (length >= sizeof((struct address *)0)->host) {
        return false;
    }
    if (host[0] == '[') {
        return length > 2 && strspn(host + 1, HOST_CHARACTERS ":%") == length - 2 &&
               host[length - 1] == ']';
    }
    return length > 0 && strspn(host, HOST_CHARACTERS) == length;
}

bool address_host_is_loopback(const char *host)
{
    return strncmp(host, "127.", 4) == 0 || strcasecmp(host, "localhost") == 0 ||
           strcmp(host, "[::1]") == 0;
}

const char *address_error(const struct address *address)
{
    struct addrinfo *places;
    if (address->host[0] == '[') {
        return NULL;
    }
    if (getaddrinfo(address->host, NULL, &(struct addrinfo){.ai_family = AF_INET}, &places) != 0) {
        return "that name has no IPv4 address here, so far";
    }
    freeaddrinfo(places);
    return NULL;
}

char *address_text(const struct address *address)
{
    return alloc_printf("%s:%d", address->host, address->port);
}

static int listen_at(const struct addrinfo *place, int *port)
{
    int fd = socket(place->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct sockaddr_storage bound;
    socklen_t size = sizeof bound;
    char service[NI_MAXSERV];
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) != 0 ||
        bind(fd, place->ai_addr, place->ai_addrlen) != 0 || listen(fd, SOMAXCONN) != 0 ||
        getsockname(fd, (struct sockaddr *)&bound, &size) != 0 ||
        getnameinfo((struct sockaddr *)&bound, size, NULL, 0, service, sizeof service,
                    NI_NUMERICSERV) != 0) {
        int error = errno;
        if (fd >= 0) {
            close(fd);
        }
        return -error;
    }
    *port = (int)strtol(service, NULL, 10);
    return fd;
}

int address_listen(struct address *address, char **error)
{
    bool six = address->host[0] == '[';
    char host[sizeof address->host];
    text_copy(host, strlen(address->host) + (six ? -1 : 1), address->host + six);
    char service[8];
    snprintf(service, sizeof service, "%d", address->port);
    struct addrinfo hints = {.ai_family = six ? AF_INET6 : AF_INET, .ai_socktype = SOCK_STREAM};
    struct addrinfo *places;
    int status = getaddrinfo(host, service, &hints, &places);
    int fd = -1;
    if (status == 0) {
        fd = listen_at(places, &address->port);
        freeaddrinfo(places);
    }
    if (fd < 0) {
        *error = alloc_printf("cannot listen on %s:%d: %s", address->host, address->port,
                              status ? gai_strerror(status) : strerror(-fd));
        return -1;
    }
    if (strcmp(host, "0.0.0.0") == 0 || strcmp(host, "::") == 0) {
        TEXT_COPY(address->host, self_node());
    }
    return fd;
}
