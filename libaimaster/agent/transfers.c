#include "agent/transfers.h"

#include <arpa/inet.h>
#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>

#include "agent/connections.h"
#include "agent/internal.h"

/* A save may stand still this long, on slow storage, if it began after the last step. */
#define STALL_MS SECONDS(10)

/* A connection that has sent less carries requests, and no checkpoint. */
#define LEAST_UPLOAD (16 * 1024)

/* gloo and NCCL let the kernel choose their ports, which start here. Storage listens below. */
#define EPHEMERAL_PORTS 32768

#define TRANSFERS_NAMED 8

/* A file is a log if it has grown by less than a line a step, over so many steps. */
#define LOG_LINE_SIZE 512
#define LOG_STEPS 5

#define LOG_NAMES "@(*.@(log|out|err|txt|csv|jsonl|wandb|lock)|*tfevents*)"

struct transfer {
    uint64_t device; /* 0 for a socket */
    uint64_t inode;
    char *name; /* the path, or the peer; NULL for a socket that is not connected yet */
    struct process holder;
    int fd;
    bool ignored;         /* a socket that joins the job's own processes, or has no counts */
    bool counted_by_rank; /* a socket that is not TCP, for which the kernel keeps no counts */
    bool lacks_counts;    /* such a socket, in a process that is no rank yet */
    uint64_t peer_inode;  /* of a Unix socket, once it is known */
    bool log;             /* it matters only while it grows fast */
    bool early;           /* it was there by the first step */
    uint64_t first_steps;

    uint64_t bytes; /* the file's size, or what the connection has sent */
    uint64_t received;
    uint64_t stamp; /* the file's time of change */
    uint64_t changed_ms;
    uint64_t window_bytes; /* `bytes`, at `window_ms` */
    uint64_t window_ms;
    uint64_t fast_ms; /* when it last grew fast enough to be traffic */
};

static int by_identity(const void *one, const void *other)
{
    const struct transfer *a = one;
    const struct transfer *b = other;
    return a->device != b->device ? (a->device > b->device) - (a->device < b->device)
                                  : (a->inode > b->inode) - (a->inode < b->inode);
}

static const struct transfer *find_transfer(const struct transfers *transfers,
                                            const struct transfer *key)
{
    return transfers->open.items ? bsearch(key, transfers->open.items, transfers->open.count,
                                           sizeof *key, by_identity)
                                 : NULL;
}

static void note_bytes(struct transfer *transfer, uint64_t bytes, uint64_t stamp, uint64_t now_ms)
{
    if (bytes != transfer->bytes || stamp != transfer->stamp) {
        transfer->changed_ms = now_ms;
    }
    transfer->bytes = bytes;
    transfer->stamp = stamp;
    uint64_t span_ms = now_ms - transfer->window_ms;
    bool fast = is_traffic(growth(transfer->window_bytes, bytes), span_ms);
    transfer->fast_ms = fast ? now_ms : transfer->fast_ms;
    if (fast || span_ms >= SECONDS(1)) {
        transfer->window_bytes = bytes;
        transfer->window_ms = now_ms;
    }
}

static void classify_socket(struct transfer *transfer, const char *link, bool has_counts)
{
    char protocol[16] = "";
    getxattr(link, "system.sockprotoname", protocol, sizeof protocol - 1);
    if (strncmp(protocol, "TCP", strlen("TCP")) == 0) {
        return;
    }
    transfer->ignored = transfer->lacks_counts = !has_counts;
    if (has_counts) {
        transfer->counted_by_rank = true;
        transfer->name = alloc_printf("an upload on a %s socket", protocol);
    }
}

static void note_socket(struct transfers *transfers, struct transfer *transfer, uint64_t sent,
                        uint64_t received, uint64_t now_ms)
{
    transfers->socket_bytes += growth(transfer->bytes + transfer->received, sent + received);
    transfer->received = received;
    note_bytes(transfer, sent, 0, now_ms);
}

/* Shared memory counts as one: most of it is no save, and is held open unchanged. */
static bool is_log(const struct process *holder, int fd, const char *path)
{
    return fnmatch("/dev/*", path, 0) == 0 || fd <= STDERR_FILENO ||
           strcmp(holder->name, "tee") == 0 ||
           fnmatch(LOG_NAMES, basename(path), FNM_EXTMATCH | FNM_CASEFOLD) == 0 ||
           proc_file_flags(holder->pid, fd) & O_APPEND;
}

/* AT_STATX_DONT_SYNC: on NFS, a plain stat would flush the file and wait for the server. */
static bool is_written_file(const char *link, const char *path, struct statx *file)
{
    struct stat access;
    return path[0] == '/' && fnmatch("/@(proc|sys)/*", path, FNM_EXTMATCH) != 0 &&
           lstat(link, &access) == 0 && access.st_mode & S_IWUSR &&
           statx(AT_FDCWD, link, AT_STATX_DONT_SYNC, STATX_BASIC_STATS, file) == 0 &&
           S_ISREG(file->stx_mode) && file->stx_nlink > 0;
}

/* Adds the descriptor to `fresh`, with what `old` knew of it. `page` is NULL unless a rank holds
 * it. */
static void add_descriptor(struct transfers *fresh, const struct transfers *old,
                           const struct process *holder, struct page *page, int fd, uint64_t now_ms)
{
    char link[64];
    char path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/%d/fd/%d", holder->pid, fd);
    struct statx file = {0};
    bool socket = readlink(link, path, sizeof path - 1) > 0 &&
                  strncmp(path, "socket:[", strlen("socket:[")) == 0;
    if (!socket && !is_written_file(link, path, &file)) {
        return;
    }
    struct transfer transfer = {.device = makedev(file.stx_dev_major, file.stx_dev_minor),
                                .inode = socket ? strtoull(path + strlen("socket:["), NULL, 10)
                                                : file.stx_ino};
    const struct transfer *known = find_transfer(old, &transfer);
    struct page_socket *counts = page && fd < PAGE_SOCKETS ? &page->sockets[fd] : NULL;
    /* Other holders of a socket, such as a rank's forked children, have no part in its counts. */
    if (known && known->counted_by_rank && (known->holder.pid != holder->pid || known->fd != fd)) {
        return;
    }
    bool has_become_a_ranks = known && known->lacks_counts && counts;
    if (known && !has_become_a_ranks) {
        transfer = *known;
        transfer.name = known->name ? alloc_copy(known->name) : NULL;
    } else {
        transfer.name = socket ? NULL : alloc_copy(path);
        transfer.fd = fd;
        if (socket) {
            classify_socket(&transfer, link, counts != NULL);
        }
        transfer.log = !socket && is_log(holder, fd, path);
        transfer.early = old->steps == 0;
        transfer.first_steps = fresh->steps;
        transfer.changed_ms = transfer.window_ms = now_ms;
        transfer.window_bytes = transfer.log ? file.stx_size : 0;
    }
    transfer.holder = *holder;
    if (!socket) {
        note_bytes(&transfer, file.stx_size,
                   (uint64_t)file.stx_mtime.tv_sec << 32 | file.stx_mtime.tv_nsec, now_ms);
    }
    uint64_t sent = socket && counts ? atomic_exchange(&counts->sent, 0) : 0;
    uint64_t received = socket && counts ? atomic_exchange(&counts->received, 0) : 0;
    if (transfer.counted_by_rank && !transfer.ignored) {
        note_socket(fresh, &transfer, transfer.bytes + sent, transfer.received + received, now_ms);
    }
    ARRAY_PUSH(fresh->open, transfer);
}

static void add_process(struct transfers *fresh, const struct attempt *attempt,
                        const struct process *holder, uint64_t now_ms)
{
    const struct member *member;
    DL_SEARCH_SCALAR(attempt->members, member, process.pid, holder->pid);
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd", holder->pid);
    DIR *directory = opendir(path);
    for (const struct dirent *entry; directory && (entry = readdir(directory));) {
        if (entry->d_name[0] != '.') {
            add_descriptor(fresh, &attempt->transfers, holder, member ? member->page : NULL,
                           (int)strtol(entry->d_name, NULL, 10), now_ms);
        }
    }
    if (directory) {
        closedir(directory);
    }
}

/* A forked child holds its parent's descriptors too. The parent, being older, stands for both,
 * unless only the child has counts. */
static void drop_duplicates(struct transfers *transfers)
{
    struct transfer *items = transfers->open.items;
    size_t kept = 0;
    qsort(items, transfers->open.count, sizeof *items, by_identity);
    ARRAY_EACH (transfer, transfers->open) {
        if (kept == 0 || by_identity(&items[kept - 1], transfer) != 0) {
            items[kept++] = *transfer;
            continue;
        }
        struct transfer *first = &items[kept - 1];
        bool log = first->log || transfer->log;
        if (transfer->counted_by_rank && !first->counted_by_rank) {
            struct transfer dropped = *first;
            *first = *transfer;
            *transfer = dropped;
        } else if (transfer->holder.start < first->holder.start && !first->counted_by_rank) {
            first->holder = transfer->holder;
        }
        first->log = log;
        free(transfer->name);
    }
    transfers->open.count = kept;
}

static void list_descriptors(struct attempt *attempt, const struct processes *scan, uint64_t now_ms)
{
    struct transfers fresh = {.steps = progress_total_steps(attempt),
                              .socket_bytes = attempt->transfers.socket_bytes};
    struct processes tree = attempt_tree(attempt, scan);
    ARRAY_EACH (process, tree) {
        add_process(&fresh, attempt, process, now_ms);
    }
    saving_sample_children(attempt, &tree);
    free(tree.items);
    if (fresh.open.items) {
        drop_duplicates(&fresh);
    }
    transfers_free(&attempt->transfers);
    attempt->transfers = fresh;
}

/* A TCP socket, unless it is known to join the job's own processes. */
static bool may_lead_outside(const struct transfer *transfer)
{
    return transfer->device == 0 && !transfer->ignored && !transfer->counted_by_rank;
}

static int by_ends(const void *one, const void *other)
{
    const struct connection *a = one;
    const struct connection *b = other;
    int order = memcmp(&a->local, &b->local, sizeof a->local);
    return order ? order : memcmp(&a->peer, &b->peer, sizeof a->peer);
}

/* Those that the job's processes on this node hold, sorted by their ends. */
static struct connections list_held(const struct agent *agent, const struct connections *all)
{
    struct connections held = {0};
    const struct attempt *attempt;
    DL_FOREACH (agent->attempts, attempt) {
        ARRAY_EACH (transfer, attempt->transfers.open) {
            const struct connection *connection =
                transfer->device == 0 ? connections_find(all, transfer->inode) : NULL;
            if (connection) {
                ARRAY_PUSH(held, *connection);
            }
        }
    }
    if (held.items) {
        qsort(held.items, held.count, sizeof *held.items, by_ends);
    }
    return held;
}

/* Who holds the other end is known only on this node. Ranks on others are told by their ports,
 * and by having connected before the first step. */
static bool joins_the_job(const struct agent *agent, const struct connections *held,
                          const struct connection *connection, bool from_start_up)
{
    const struct connection reverse = {.local = connection->peer, .peer = connection->local};
    bool has_other_nodes = !agent->config->command || agent->config->topology->nodes > 1;
    return connection->listens ||
           (held->items && bsearch(&reverse, held->items, held->count, sizeof reverse, by_ends)) ||
           (has_other_nodes && from_start_up && connection->peer.port >= EPHEMERAL_PORTS);
}

static char *name_peer(const struct connection_end *peer)
{
    char host[INET6_ADDRSTRLEN];
    bool mapped = IN6_IS_ADDR_V4MAPPED(&peer->address);
    inet_ntop(mapped ? AF_INET : AF_INET6, &peer->address.s6_addr[mapped ? 12 : 0], host,
              sizeof host);
    return alloc_printf("an upload to %s port %u", host, peer->port);
}

static void read_sockets(struct agent *agent, uint64_t now_ms)
{
    struct connections all = connections_read();
    struct connections held = list_held(agent, &all);
    struct attempt *attempt;
    DL_FOREACH (agent->attempts, attempt) {
        struct transfers *transfers = &attempt->transfers;
        ARRAY_EACH (transfer, transfers->open) {
            if (!may_lead_outside(transfer)) {
                continue;
            }
            const struct connection *connection = connections_find(&all, transfer->inode);
            transfer->ignored = connection ? joins_the_job(agent, &held, connection,
                                                           transfer->early && transfers->steps > 0)
                                           : transfer->name != NULL; /* it has been closed */
            if (connection && !transfer->ignored) {
                transfer->name = transfer->name ? transfer->name : name_peer(&connection->peer);
                note_socket(transfers, transfer, connection->sent, connection->received, now_ms);
            }
        }
    }
    free(held.items);
    free(all.items);
}

static bool is_held_by_the_job(const struct agent *agent, uint64_t socket_inode)
{
    const struct attempt *attempt;
    DL_FOREACH (agent->attempts, attempt) {
        if (find_transfer(&attempt->transfers, &(struct transfer){.inode = socket_inode})) {
            return true;
        }
    }
    return false;
}

static void ignore_if_within_the_job(const struct agent *agent, struct transfer *transfer)
{
    if (transfer->counted_by_rank && !transfer->ignored && !transfer->peer_inode) {
        transfer->peer_inode = connections_unix_peer(transfer->inode);
        transfer->ignored = transfer->peer_inode && is_held_by_the_job(agent, transfer->peer_inode);
    }
}

void transfers_scan(struct agent *agent, const struct processes *scan)
{
    uint64_t now_ms = agent_now(agent);
    bool has_sockets = false;
    struct attempt *attempt;
    DL_FOREACH (agent->attempts, attempt) {
        list_descriptors(attempt, scan, now_ms);
    }
    DL_FOREACH (agent->attempts, attempt) {
        ARRAY_EACH (transfer, attempt->transfers.open) {
            ignore_if_within_the_job(agent, transfer);
            has_sockets |= may_lead_outside(transfer);
        }
    }
    if (has_sockets) {
        read_sockets(agent, now_ms);
    }
}

static bool is_under_way(const struct transfer *transfer, uint64_t steps, uint64_t now_ms)
{
    if (transfer->ignored || !transfer->name || transfer->holder.state == 'T') {
        return false;
    }
    if (transfer->fast_ms && now_ms - transfer->fast_ms < SAVE_GAP_MS) {
        return true;
    }
    bool outlasts_a_step = steps != transfer->first_steps;
    uint64_t steps_open = growth(transfer->first_steps, steps);
    bool line_a_step = steps_open >= LOG_STEPS && transfer->bytes / steps_open < LOG_LINE_SIZE;
    if (transfer->log || line_a_step || (transfer->early && outlasts_a_step) ||
        (transfer->device == 0 && (transfer->bytes < LEAST_UPLOAD || outlasts_a_step))) {
        return false;
    }
    return now_ms - transfer->changed_ms <
           (transfer->early || outlasts_a_step ? SAVE_GAP_MS : STALL_MS);
}

char *transfers_under_way(const struct transfers *transfers, uint64_t now_ms)
{
    char *text;
    FILE *out = open_memstream(&text, &(size_t){0});
    size_t count = 0;
    ARRAY_EACH (transfer, transfers->open) {
        if (is_under_way(transfer, transfers->steps, now_ms) && count++ < TRANSFERS_NAMED) {
            fprintf(out, "%s%s (%s, pid %d)", count > 1 ? ", " : "", transfer->name,
                    transfer->holder.name, transfer->holder.pid);
        }
    }
    if (count > TRANSFERS_NAMED) {
        fprintf(out, ", and %zu more", count - TRANSFERS_NAMED);
    }
    fclose(out);
    if (count == 0) {
        free(text);
    }
    return count ? text : NULL;
}

void transfers_free(struct transfers *transfers)
{
    ARRAY_EACH (transfer, transfers->open) {
        free(transfer->name);
    }
    free(transfers->open.items);
}
