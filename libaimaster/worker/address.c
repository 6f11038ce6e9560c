#include "address.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define SPACE " \t\r\n"
#define HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_"

enum { HOST_MAX = 255 };

/* This must accept nothing that wire/address.c refuses, since the agent that we start has no way to
 * report an error. */
static bool is_host(const char *host, size_t size)
{
    if (size == 0 || size > HOST_MAX || host[0] == '-') {
        return false;
    }
    if (host[0] == '[') {
        return size > 2 && strspn(host + 1, HOST_CHARACTERS ":%") == size - 2 &&
               host[size - 1] == ']';
    }
    return strspn(host, HOST_CHARACTERS) == size || (size == 1 && host[0] == '*');
}

static bool is_host_and_port(const char *address)
{
    address += strncasecmp(address, "tcp://", strlen("tcp://")) == 0 ? strlen("tcp://") : 0;
    const char *colon = strrchr(address, ':');
    if (!colon || !is_host(address, (size_t)(colon - address)) || colon[1] < '0' ||
        colon[1] > '9') {
        return false;
    }
    char *end;
    unsigned long port = strtoul(colon + 1, &end, 10);
    return !*end && port >= 1 && port <= UINT16_MAX;
}

int address_read(char address[ADDRESS_SIZE], const char *given)
{
    const char *text = given ? given : secure_getenv("AIMASTER_ADDR");
    text = text ? text + strspn(text, SPACE) : "";
    size_t size = strcspn(text, SPACE);
    if (size >= ADDRESS_SIZE || text[size + strspn(text + size, SPACE)]) {
        return -EINVAL;
    }
    memcpy(address, text, size);
    address[size] = '\0';
    return (size == 0 && !given) || is_host_and_port(address) ? 0 : -EINVAL;
}

/* Does nothing if the write would block. If the write raises a signal, we consume it before the
 * host can see it. */
static void write_to_stderr(const char *line)
{
    struct pollfd room = {.fd = STDERR_FILENO, .events = POLLOUT};
    if (poll(&room, 1, 0) != 1 || room.revents != POLLOUT) {
        return;
    }
    sigset_t signals;
    sigset_t before;
    sigfillset(&signals);
    pthread_sigmask(SIG_SETMASK, &signals, &before);
    if (write(STDERR_FILENO, line, strlen(line)) < 0 && (errno == EPIPE || errno == EFBIG)) {
        sigemptyset(&signals);
        sigaddset(&signals, errno == EPIPE ? SIGPIPE : SIGXFSZ);
        sigtimedwait(&signals, NULL, &(struct timespec){0});
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void address_warn(void)
{
    static bool warned; /* a forked child, such as a loader worker, keeps this */
    const char *text = secure_getenv("AIMASTER_ADDR");
    if (warned || !text) {
        return;
    }
    warned = true;
    char shown[100];
    snprintf(shown, sizeof shown, "%s", text);
    for (char *at = shown; *at; at++) {
        *at = (char)(*at >= ' ' && *at <= '~' ? *at : '?');
    }
    char line[256];
    snprintf(line, sizeof line,
             "aimaster: warning: process %d runs unprotected: AIMASTER_ADDR takes HOST:PORT, "
             "not '%s'\n",
             getpid(), shown);
    write_to_stderr(line);
}
