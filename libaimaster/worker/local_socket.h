/* Abstract Unix sockets, on which the library reaches its node's agent and store. Each function
 * that gives a descriptor returns a negative errno on failure. */
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

struct socket_name {
    struct sockaddr_un address;
    socklen_t size;
};

struct socket_name local_socket_name(const char *text);

/* It does not block, and is closed on exec. */
int local_socket_new(void);

/* Anyone can bind an abstract name, so it fails unless the listener is this user's or root's. */
int local_socket_connect(const struct socket_name *name, pid_t *listener);
