#include "local_socket.h"

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>
#include <unistd.h>

struct socket_name local_socket_name(const char *text)
{
    struct socket_name name = {.address.sun_family = AF_UNIX};
    size_t size = strnlen(text, sizeof name.address.sun_path - 1);
    memcpy(name.address.sun_path + 1, text, size);
    name.size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + size);
    return name;
}

int local_socket_new(void)
{
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    return fd < 0 ? -errno : fd;
}

int local_socket_connect(const struct socket_name *name, pid_t *listener)
{
    int fd = local_socket_new();
    if (fd < 0) {
        return fd;
    }
    struct ucred peer = {0};
    socklen_t size = sizeof peer;
    bool connected = connect(fd, (const struct sockaddr *)&name->address, name->size) == 0 &&
                     getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0;
    if (connected && (peer.uid == geteuid() || peer.uid == 0)) {
        *listener = peer.pid;
        return fd;
    }
    int error = connected ? EPERM : errno;
    close(fd);
    return -error;
}
