/* Takes ranks' pages, and finds the attempt that each belongs to. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "agent/internal.h"

#define CALLER_TIMEOUT_MS SECONDS(10)

/* Open files that ranks must leave free. */
enum {
    FILES_TO_ACCEPT = 4,       /* a caller, its page, its standard error, and one to read /proc */
    FILES_TO_WORK = 16,        /* further callers, and files that are open for a moment */
    FILES_TO_RESTART = 8,      /* for each instance that is down */
    FILES_FOR_STACKS_MAX = 32, /* one for each rank, up to this */
};

/* A process that has connected, and whose page has yet to come. */
struct caller {
    struct caller *prev, *next;
    struct agent *agent;
    int fd;
    pid_t pid;
    struct event *ready;
};

/* A file that could shrink would end us with SIGBUS. */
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

/* A process that we already watch has moved to another page: its lease ran out
 * while we were paused, or it has called exec. It is still the same rank. */
static bool swap_page(struct agent *agent, struct page *page, pid_t pid)
{
    struct attempt *attempt;
    DL_FOREACH (agent->attempts, attempt) {
        struct member *member;
        DL_SEARCH_SCALAR(attempt->members, member, process.pid, pid);
        if (member && !member->ended) {
            page->stop_requested = member->page->stop_requested;
            if (page->id == member->page->id) {
                page->messages_read = member->page->messages_read;
            }
            munmap(member->page, sizeof *page);
            member->page = page;
            return true;
        }
    }
    return false;
}

static bool ended_badly(const struct member *member)
{
    return member->end_told && !member->helper && member_exit_code(member) != 0;
}

/* Dead ranks are kept as evidence, until their launcher starts others. */
static void forget_last_launch(struct attempt *attempt, int rank)
{
    bool relaunched = false;
    struct member *member;
    struct member *next;
    DL_FOREACH (attempt->members, member) {
        relaunched |= ended_badly(member);
    }
    DL_FOREACH_SAFE (attempt->members, member, next) {
        if (member->end_told && (relaunched || member->helper || member->identity.rank == rank)) {
            member_free(member);
        }
    }
}

static void forget_guests(struct agent *agent, const char *instance)
{
    bool relaunched = false;
    struct attempt *attempt;
    struct attempt *next;
    DL_FOREACH (agent->attempts, attempt) {
        relaunched |= attempt->tenure == TENURE_GUEST && ended_badly(attempt->members);
    }
    DL_FOREACH_SAFE (agent->attempts, attempt, next) {
        bool replaced = relaunched || attempt->tenure == TENURE_REMOTE ||
                        strcmp(attempt->instance, instance) == 0;
        bool stale = agent_now(agent) - attempt->alive_ms >= UNTOLD_MS;
        if (attempt->tenure != TENURE_OWN && attempt->gone &&
            (agent->welcomed ? replaced : stale)) {
            attempt_free(attempt);
        }
    }
}

static struct attempt *guest_attempt(struct agent *agent, const struct identity *identity,
                                     const struct page *page, pid_t pid)
{
    char instance[48];
    snprintf(instance, sizeof instance, "%s-%d", identity->role, identity->index);
    forget_guests(agent, instance);
    struct attempt *attempt;
    DL_FOREACH (agent->attempts, attempt) {
        if (attempt->tenure == TENURE_GUEST && !attempt->gone &&
            strcmp(attempt->instance, instance) == 0 &&
            (attempt->members->process.pid == pid ||
             proc_descends_from(pid, attempt->members->process.pid))) {
            return attempt;
        }
    }
    return attempt_new(agent, TENURE_GUEST, instance, page->id);
}

static struct attempt *own_attempt(struct agent *agent, const char *instance, int number, pid_t pid)
{
    struct attempt *attempt = instance ? attempt_find(agent, instance, (uint64_t)number) : NULL;
    if (attempt) {
        return attempt;
    }
    DL_FOREACH (agent->attempts, attempt) {
        if (attempt->keeper > 0 && proc_descends_from(pid, attempt->keeper)) {
            return attempt;
        }
    }
    return NULL;
}

static struct attempt *choose_attempt(struct agent *agent, const struct page *page,
                                      const struct environment *variables, pid_t pid)
{
    const char *instance = environment_get(variables, "AIMASTER_INSTANCE");
    int number = identity_number(variables, "AIMASTER_ATTEMPT");
    if (agent->config->command) {
        return own_attempt(agent, instance, number, pid);
    }
    if (!instance || number < 0) {
        struct identity identity = identity_read(page, variables, &(struct environment){0});
        return guest_attempt(agent, &identity, page, pid);
    }
    forget_guests(agent, instance);
    struct attempt *attempt = attempt_find(agent, instance, (uint64_t)number);
    return attempt ? attempt : attempt_new(agent, TENURE_REMOTE, instance, (uint64_t)number);
}

/* A launcher on another node passes the instance's own variables on, unchanged. */
static struct environment remote_inheritance(const struct environment *variables)
{
    struct environment inherited = {0};
    const char *id = environment_get(variables, "TORCHELASTIC_RUN_ID");
    if (id && strncmp(id, "aimaster-", strlen("aimaster-")) == 0) {
        ARRAY_PUSH(inherited, alloc_printf("TORCHELASTIC_RUN_ID=%s", id));
    }
    return inherited;
}

static int file_limit(void)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    return (int)MIN(limit.rlim_cur, INT_MAX);
}

static int files_to_reserve(const struct agent *agent)
{
    int for_instances = 0;
    int ranks = 0;
    const struct attempt *attempt;
    DL_FOREACH (agent->attempts, attempt) {
        if (attempt->tenure == TENURE_OWN) {
            for_instances += attempt->gone ? FILES_TO_RESTART : 1; /* its log may be yet to open */
        }
        const struct member *member;
        DL_FOREACH (attempt->members, member) {
            ranks++;
        }
    }
    return FILES_TO_WORK + for_instances + MIN(ranks, FILES_FOR_STACKS_MAX);
}

/* An agent that the library started can only write to a rank's standard error. */
static void warn_of_file_limit(struct agent *agent, struct member *member, const char *effect)
{
    char *text = alloc_printf("the limit of %d open files on %s is too low for its ranks, so %s; "
                              "raise the hard limit (`ulimit -Hn` shows it)",
                              file_limit(), agent->config->membership.name, effect);
    if (agent->console) {
        console_say(agent->console, "warning: %s", text);
    } else if (member) {
        member_tell(member, "has a warning", text);
    }
    free(text);
}

/* A rank can be watched with no descriptor at all: its death is then seen at the next tick. New
 * descriptors get the lowest free number, so a high one shows that few are left. */
static void spare_open_files(struct member *member)
{
    static bool told;
    struct agent *agent = member->attempt->agent;
    if (MAX(member->pidfd, member->stderr_fd) < file_limit() - files_to_reserve(agent)) {
        return;
    }
    /* The keeper tells of its first process at once. */
    if (!told && member->process.pid != member->attempt->pid) {
        told = true;
        warn_of_file_limit(agent, member, "the death of some is seen a moment later");
    }
    member_close_files(member);
}

/* Takes the page, and the descriptor if it returns true. */
static bool take_page(struct agent *agent, struct page *page, int stderr_fd, pid_t pid)
{
    page->lease_ms = clock_monotonic_ms() + PAGE_LEASE_MS;
    if (swap_page(agent, page, pid)) {
        return false;
    }
    agent->busy_ms = agent_now(agent);
    members_poll(agent); /* the death of the one that it replaces comes first */
    struct environment variables = identity_variables(page);
    struct attempt *attempt = choose_attempt(agent, page, &variables, pid);
    bool keeps_stderr = attempt && attempt->tenure != TENURE_OWN;
    if (attempt) {
        struct environment remote = remote_inheritance(&variables);
        struct identity identity = identity_read(
            page, &variables, attempt->tenure == TENURE_OWN ? &attempt->environment : &remote);
        environment_free(&remote);
        identity.rank = identity.rank < 0 ? attempt->default_rank : identity.rank;
        if (attempt->tenure != TENURE_GUEST) {
            outcome_note_successor(attempt, pid);
            forget_last_launch(attempt, identity.rank);
        }
        page->stop_requested = attempt->stopping;
        member_new(attempt, &identity, pid, page, keeps_stderr ? stderr_fd : -1);
        spare_open_files(attempt->members->prev); /* the newest */
        members_poll(agent);
    } else {
        munmap(page, sizeof *page);
    }
    environment_free(&variables);
    return keeps_stderr;
}

static void hang_up(struct caller *caller)
{
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it loses track of the list */
    DL_DELETE(caller->agent->callers, caller);
    event_free(caller->ready);
    close(caller->fd);
    free(caller);
}

static void hear(struct caller *caller)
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
    ssize_t size = recvmsg(caller->fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (size < 0 && errno == EAGAIN) {
        return;
    }
    const struct cmsghdr *header = size > 0 ? CMSG_FIRSTHDR(&message) : NULL;
    if (header && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS) {
        memcpy(fds, CMSG_DATA(header), header->cmsg_len - CMSG_LEN(0));
    }
    struct agent *agent = caller->agent;
    pid_t pid = caller->pid;
    hang_up(caller);
    struct page *page = fds[0] >= 0 ? map_page(fds[0]) : NULL;
    /* A page that we had no descriptor for is not the rank's fault. It sends another. */
    agent->dropped_pages += size > 0 && !page && !(message.msg_flags & MSG_CTRUNC);
    if (page && take_page(agent, page, fds[1], pid)) {
        fds[1] = -1;
    }
    for (size_t i = 0; i < COUNT_OF(fds); i++) {
        if (fds[i] >= 0) {
            close(fds[i]);
        }
    }
}

static void on_caller(evutil_socket_t fd, short what, void *data)
{
    (void)fd;
    if (what & EV_READ) {
        hear(data);
    } else {
        hang_up(data);
    }
}

static bool has_files_to_accept(const struct agent *agent)
{
    int probes[FILES_TO_ACCEPT];
    int count = 0;
    while (count < FILES_TO_ACCEPT &&
           (probes[count] = fcntl(agent->listener, F_DUPFD_CLOEXEC, 0)) >= 0) {
        count++;
    }
    for (int i = 0; i < count; i++) {
        close(probes[i]);
    }
    return count == FILES_TO_ACCEPT;
}

/* Ranks wait in the listener's queue, unseen, and their silence is ours. The next tick tries again.
 */
static void postpone_callers(struct agent *agent)
{
    static bool told;
    event_del(agent->knock);
    if (!told && !agent->callers) {
        told = true;
        warn_of_file_limit(agent, NULL, "some wait to be watched, and hangs go unseen meanwhile");
    }
    struct attempt *attempt;
    DL_FOREACH (agent->attempts, attempt) {
        progress_mark(attempt, (enum hang_signal)agent->hang_signals);
    }
}

/* Each is heard at once, so that few hold a descriptor at a time. Returns false if none waited. */
static bool accept_one(struct agent *agent)
{
    if (poll(&(struct pollfd){.fd = agent->listener, .events = POLLIN}, 1, 0) != 1) {
        return false;
    }
    if (!has_files_to_accept(agent)) {
        postpone_callers(agent);
        return false;
    }
    int fd = accept4(agent->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd < 0) {
        return false;
    }
    struct ucred peer;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) != 0 ||
        peer.uid != geteuid() || peer.pid <= 0) {
        close(fd);
        return true;
    }
    struct caller *caller = alloc(sizeof *caller);
    *caller = (struct caller){.agent = agent, .fd = fd, .pid = peer.pid};
    caller->ready = event_new(agent->base, fd, EV_READ | EV_PERSIST, on_caller, caller);
    struct timeval timeout = clock_timeval(CALLER_TIMEOUT_MS);
    event_add(caller->ready, &timeout);
    DL_APPEND(agent->callers, caller);
    hear(caller);
    return true;
}

void attach_accept(struct agent *agent)
{
    struct caller *caller;
    struct caller *next;
    DL_FOREACH_SAFE (agent->callers, caller, next) {
        hear(caller);
    }
    if (agent->listener >= 0) {
        event_add(agent->knock, NULL);
        while (accept_one(agent)) {
        }
    }
}

static void on_knock(evutil_socket_t fd, short what, void *data)
{
    (void)fd, (void)what;
    attach_accept(data);
}

static int listen_anew(struct agent *agent)
{
    uint64_t id = 0;
    if (getrandom(&id, sizeof id, 0) < 0) {
        return -1;
    }
    struct agent_identity self = identity_of_agent(agent->config);
    agent->socket_name = identity_agent_name(&self, id);
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    size_t length = strlen(agent->socket_name);
    memcpy(name.sun_path + 1, agent->socket_name, length);
    socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (fd >= 0 && (bind(fd, (struct sockaddr *)&name, size) != 0 || listen(fd, SOMAXCONN) != 0)) {
        close(fd);
        return -1;
    }
    return fd;
}

bool attach_listen(struct agent *agent)
{
    agent->listener = agent->config->command ? listen_anew(agent) : PAGE_AGENT_LISTENER;
    if (agent->listener < 0 || evutil_make_socket_nonblocking(agent->listener) != 0 ||
        evutil_make_socket_closeonexec(agent->listener) != 0) {
        return false;
    }
    agent->knock = event_new(agent->base, agent->listener, EV_READ | EV_PERSIST, on_knock, agent);
    event_add(agent->knock, NULL);
    return true;
}

/* A rank that comes after the shutdown starts another agent. One that came just
 * before it is still ours. */
void attach_stop_listening(struct agent *agent)
{
    if (agent->listener >= 0) {
        shutdown(agent->listener, SHUT_RDWR);
        attach_accept(agent);
        event_free(agent->knock);
        close(agent->listener);
        agent->listener = -1;
    }
}

void attach_close(struct agent *agent)
{
    attach_stop_listening(agent);
    /* NOLINTBEGIN(clang-analyzer-unix.Malloc): it loses track of the list */
    while (agent->callers) {
        hang_up(agent->callers);
    }
    /* NOLINTEND(clang-analyzer-unix.Malloc) */
    free(agent->socket_name);
}
