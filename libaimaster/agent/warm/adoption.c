#include "agent/warm/adoption.h"

#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "agent/launch/keeper.h"
#include "base/proc.h"

/* Bound with no name, it gets an abstract one from the kernel. */
int adoption_listen(char name[ADOPTION_NAME_SIZE])
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd >= 0 &&
        (bind(fd, (struct sockaddr *)&address, sizeof(sa_family_t)) != 0 ||
         listen(fd, SOMAXCONN) != 0 ||
         getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address}) != 0)) {
        close(fd);
        return -1;
    }
    snprintf(name, ADOPTION_NAME_SIZE, "%.*s", ADOPTION_NAME_SIZE - 1, address.sun_path + 1);
    return fd;
}

pid_t adoption_accept(int listener, int *socket)
{
    for (int fd; (fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC)) >= 0; close(fd)) {
        struct ucred peer;
        if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0 &&
            peer.uid == geteuid()) {
            *socket = fd;
            return peer.pid;
        }
    }
    return 0;
}

int adoption_keep(const char *name, pid_t first, const char *instance)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, ADOPTION_NAME_SIZE, "%s", name);
    size_t size = offsetof(struct sockaddr_un, sun_path) + 1 + strlen(address.sun_path + 1);
    struct process child;
    int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    if (fd >= 0 && proc_read(first, &child) && child.parent == getpid() &&
        connect(fd, (struct sockaddr *)&address, (socklen_t)size) == 0) {
        keeper_adopt(fd, first, instance);
    }
    fputs("aimaster: a keeper is started by the agent, not by hand\n", stderr);
    return 2;
}
