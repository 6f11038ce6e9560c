#include "agent/ranks/listener.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "agent/attempt.h"
#include "agent/name.h"
#include "agent/ranks/attach.h"
#include "agent/ranks/file_reserve.h"

#define HANDOVER_TIMEOUT_MS SECONDS(10)

/* The connection, the page, a standard error, and one to read /proc. */
enum { FILES_TO_ACCEPT = 4 };

/* A process that has connected, and whose page has yet to come. */
struct handover {
    struct handover *prev, *next;
    struct agent *agent;
    int fd;
    pid_t pid;
    struct event *ready;
};

/* The file must be sealed against shrinking, or reading the page could end us with SIGBUS. */
static struct page *map_page(int fd)
{
    struct stat file;
    int seals = fcntl(fd, F_GET_SEALS);
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &file) != 0 ||
        (size_t)file.st_size < sizeof(struct page)) {
        return NULL;
    }
    struct page *page = mmap(NULL, sizeof *page, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (page == MAP_FAILED) {
        return NULL;
    }
    if (page->magic != PAGE_MAGIC || page->version != PAGE_VERSION) {
        munmap(page, sizeof *page);
        return NULL;
    }
    madvise(page, sizeof *page, MADV_DONTFORK);
    return page;
}

static void handover_free(struct handover *handover)
{
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it loses track of the list */
    DL_DELETE(handover->agent->listener.handovers, handover);
    event_free(handover->ready);
    close(handover->fd);
    free(handover);
}

static void receive_page(struct handover *handover)
{
    int fds[2] = {-1, -1};
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(sizeof fds)];
    } control = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){&(char){0}, 1},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    ssize_t size = recvmsg(handover->fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (size < 0 && errno == EAGAIN) {
        return;
    }
    const struct cmsghdr *header = size > 0 ? CMSG_FIRSTHDR(&message) : NULL;
    if (header && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS) {
        memcpy(fds, CMSG_DATA(header), header->cmsg_len - CMSG_LEN(0));
    }
    struct agent *agent = handover->agent;
    pid_t pid = handover->pid;
    handover_free(handover);
    struct page *page = fds[0] >= 0 ? map_page(fds[0]) : NULL;
    /* A page that we had no descriptor for is not the rank's fault. It sends another. */
    agent->dropped.pages += size > 0 && !page && !(message.msg_flags & MSG_CTRUNC);
    if (page && attach_page(agent, page, fds[1], pid)) {
        fds[1] = -1;
    }
    for (size_t i = 0; i < COUNT_OF(fds); i++) {
        if (fds[i] >= 0) {
            close(fds[i]);
        }
    }
}

static void on_handover(evutil_socket_t fd, short what, void *data)
{
    (void)fd;
    if (what & EV_READ) {
        receive_page(data);
    } else {
        handover_free(data);
    }
}

static bool has_files_to_accept(const struct agent *agent)
{
    int probes[FILES_TO_ACCEPT];
    int count = 0;
    while (count < FILES_TO_ACCEPT &&
           (probes[count] = fcntl(agent->listener.fd, F_DUPFD_CLOEXEC, 0)) >= 0) {
        count++;
    }
    for (int i = 0; i < count; i++) {
        close(probes[i]);
    }
    return count == FILES_TO_ACCEPT;
}

/* With no descriptors to spare, ranks are left in the listener's queue until the next tick. Their
 * steps go unseen meanwhile, so this time must not count toward a hang. */
static void postpone_handovers(struct agent *agent)
{
    static bool told;
    event_del(agent->listener.readable);
    if (!told && !agent->listener.handovers) {
        told = true;
        file_reserve_warn(agent, NULL, "some wait to be watched, and hangs go unseen meanwhile");
    }
    struct attempt *attempt;
    DL_FOREACH (agent->attempts, attempt) {
        progress_mark(attempt, (enum hang_signal)agent->rules.hang_signals);
    }
}

/* Each page is read at once, so that few connections hold a descriptor at a time. Returns false if
 * none waited. */
static bool accept_one(struct agent *agent)
{
    if (poll(&(struct pollfd){.fd = agent->listener.fd, .events = POLLIN}, 1, 0) != 1) {
        return false;
    }
    if (!has_files_to_accept(agent)) {
        postpone_handovers(agent);
        return false;
    }
    int fd = accept4(agent->listener.fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd < 0) {
        return false;
    }
    struct ucred peer;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) != 0 ||
        peer.uid != geteuid() || peer.pid <= 0) {
        close(fd);
        return true;
    }
    struct handover *handover = alloc(sizeof *handover);
    *handover = (struct handover){.agent = agent, .fd = fd, .pid = peer.pid};
    handover->ready = event_new(agent->base, fd, EV_READ | EV_PERSIST, on_handover, handover);
    struct timeval timeout = clock_timeval(HANDOVER_TIMEOUT_MS);
    event_add(handover->ready, &timeout);
    DL_APPEND(agent->listener.handovers, handover);
    receive_page(handover);
    return true;
}

void listener_accept(struct agent *agent)
{
    struct handover *handover;
    struct handover *next;
    DL_FOREACH_SAFE (agent->listener.handovers, handover, next) {
        receive_page(handover);
    }
    if (agent->listener.fd >= 0) {
        event_add(agent->listener.readable, NULL);
        while (accept_one(agent)) {
        }
    }
}

static void on_connection(evutil_socket_t fd, short what, void *data)
{
    (void)fd, (void)what;
    listener_accept(data);
}

static int listen_anew(struct agent *agent)
{
    uint64_t id = 0;
    if (getrandom(&id, sizeof id, 0) < 0) {
        return -1;
    }
    struct agent_identity self = agent_identity_of_self(agent->config);
    agent->listener.name = agent_name_format(&self, id);
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    size_t length = strlen(agent->listener.name);
    memcpy(name.sun_path + 1, agent->listener.name, length);
    socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (fd >= 0 && (bind(fd, (struct sockaddr *)&name, size) != 0 || listen(fd, SOMAXCONN) != 0)) {
        close(fd);
        return -1;
    }
    return fd;
}

bool listener_open(struct agent *agent)
{
    agent->listener.fd = agent->config->command ? listen_anew(agent) : PAGE_AGENT_LISTENER;
    if (agent->listener.fd < 0 || evutil_make_socket_nonblocking(agent->listener.fd) != 0 ||
        evutil_make_socket_closeonexec(agent->listener.fd) != 0) {
        return false;
    }
    agent->listener.readable =
        event_new(agent->base, agent->listener.fd, EV_READ | EV_PERSIST, on_connection, agent);
    event_add(agent->listener.readable, NULL);
    return true;
}

/* A rank that connects after shutdown() fails and starts another agent. One that connected just
 * before is still served. */
void listener_stop(struct agent *agent)
{
    if (agent->listener.fd >= 0) {
        shutdown(agent->listener.fd, SHUT_RDWR);
        listener_accept(agent);
        event_free(agent->listener.readable);
        close(agent->listener.fd);
        agent->listener.fd = -1;
    }
}

void listener_close(struct agent *agent)
{
    listener_stop(agent);
    /* NOLINTBEGIN(clang-analyzer-unix.Malloc): it loses track of the list */
    while (agent->listener.handovers) {
        handover_free(agent->listener.handovers);
    }
    /* NOLINTEND(clang-analyzer-unix.Malloc) */
    free(agent->listener.name);
}
