#include "base/log_file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/disk.h"

#define GAP_START "\naimaster: "
#define GAP_END " bytes are left out here, to keep room on the disk\n"
#define SHORTENED "aimaster: the start of this log is left out, to keep room on the disk\n"

/* A log that has run out of room keeps a tail of N to 2N bytes, with N between these two. */
#define TAIL_LEAST (8 * 1024)
#define TAIL_MOST (1024 * 1024)

/* Earlier attempts' logs are cut to the first of these sizes, and if need be to the second. */
static const size_t shortened_sizes[] = {64 * 1024, 4000};
#define SHORTEN_ABOVE                                                                              \
    (1024 * 1024) /* bytes in all logs; freeing less would not help a checkpoint */

/* If that is not enough, logs are removed, except those of the first attempt and the last few. */
#define ATTEMPTS_KEPT 8
#define FILE_COST 4096 /* the least that a file counts as, for its block and its inode */

/* Many nodes may share the directory, so it is listed only when room may be running out. Until
 * then, we assume that this many logs are growing there. */
#define LOGS_ASSUMED 16384
#define GROWING_S 60 /* a log that has changed within this time counts as growing */
#define CHECK_EVERY_MS 1000
#define LIST_EVERY_MS 5000
#define LIST_COST_FACTOR 100

struct log_file {
    char *path;
    char *directory;
    char *stem; /* the path up to the attempt's number */
    long attempt;
    int fd;
    off_t size;
    off_t whole_from; /* the file has no gap from here to `cut`, or to its end */
    bool has_gap;

    uint64_t allowance;  /* bytes that may be written before room is looked for again */
    uint64_t free_quota; /* the logs' share of the free space when the allowance was set */
    uint64_t check_ms;
    uint64_t list_ms;

    /* While there is no room, the file from `cut` on is rewritten from `tail`. */
    char *tail; /* NULL while there is room */
    size_t tail_size;
    size_t tail_kept;
    off_t cut;
    uint64_t left_out;
    bool file_is_stale;
};

struct log_file *log_file_new(const char *path)
{
    struct log_file *log = alloc(sizeof *log);
    log->path = alloc_copy(path);
    log->directory = alloc_printf("%.*s", (int)(strrchr(path, '/') - path), path);
    const char *number = strchrnul(path + strlen(log->directory), '.');
    log->stem = alloc_printf("%.*s", (int)(number - path), path);
    log->attempt = *number ? strtol(number + 1, NULL, 10) : 0;
    log->fd = -1;
    return log;
}

void log_file_free(struct log_file *log)
{
    if (log->fd >= 0) {
        close(log->fd);
    }
    free(log->tail);
    free(log->stem);
    free(log->directory);
    free(log->path);
    free(log);
}

bool log_file_has_gap(const struct log_file *log)
{
    return log->has_gap;
}

/* Adds what was written to *file_size. Returns 0 or an errno. */
static int write_bytes(int fd, const char *bytes, size_t size, off_t *file_size)
{
    for (size_t done = 0; done < size;) {
        ssize_t written = write(fd, bytes + done, size - done);
        if (written < 0) {
            return errno;
        }
        done += (size_t)written;
        *file_size += written;
    }
    return 0;
}

/* Replaces the file from *offset on with `line` and `bytes`, and moves *offset past them. It
 * overwrites existing bytes, so it needs no new blocks on a full disk. Returns 0 or an errno. */
static int replace_end(int fd, off_t *offset, const char *line, const char *bytes, size_t size)
{
    fcntl(fd, F_SETFL, 0);
    lseek(fd, *offset, SEEK_SET);
    int error = write_bytes(fd, line, strlen(line), offset);
    error = error ? error : write_bytes(fd, bytes, size, offset);
    fcntl(fd, F_SETFL, O_APPEND);
    return ftruncate(fd, *offset) != 0 && !error ? errno : error;
}

/* How many leading bytes to drop so that at most `kept` remain. It cuts at the start of a line if
 * one is near. */
static size_t excess(const char *bytes, size_t size, size_t kept)
{
    const char *start = bytes + size - kept;
    const char *newline = memchr(start, '\n', kept / 4);
    return (size_t)((newline ? newline + 1 : start) - bytes);
}

static void shorten(const char *path, size_t size)
{
    int fd = open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW);
    if (fd < 0) {
        return;
    }
    off_t from = lseek(fd, 0, SEEK_END) - (off_t)size;
    char *end = alloc(size);
    if (from > (off_t)strlen(SHORTENED) && pread(fd, end, size, from) == (ssize_t)size) {
        size_t skipped = excess(end, size, size);
        replace_end(fd, &(off_t){0}, SHORTENED, end + skipped, size - skipped);
    }
    free(end);
    close(fd);
}

void log_file_bound(const char *path)
{
    uint64_t size = disk_usage(path);
    if (size > 2 * shortened_sizes[0] && size > disk_quota(path, DISK_SHARE_RECORDS, size).size) {
        shorten(path, shortened_sizes[0]);
    }
}

static char *path_of_attempt(const struct log_file *log, long attempt)
{
    return alloc_printf("%s.%ld.log", log->stem, attempt);
}

/* Shortens the logs of this instance's earlier attempts, oldest first. No process writes to those
 * any more. Returns the bytes that all logs take afterwards. */
static uint64_t shorten_earlier_attempts(const struct log_file *log, uint64_t used, uint64_t quota)
{
    for (size_t pass = 0; pass < COUNT_OF(shortened_sizes); pass++) {
        for (long earlier = 0; earlier < log->attempt && used > quota; earlier++) {
            char *path = path_of_attempt(log, earlier);
            uint64_t before = disk_usage(path);
            shorten(path, shortened_sizes[pass]);
            used -= MIN(used, before - MIN(before, disk_usage(path)));
            free(path);
        }
    }
    return used;
}

static void note_removal(const struct log_file *log, long last_removed)
{
    char *path = alloc_printf("%s.left-out.txt", log->stem);
    FILE *note = fopen(path, "we");
    if (note) {
        fprintf(note, "The logs of attempts 1 to %ld are left out, to keep room on the disk.\n",
                last_removed);
        fclose(note);
    }
    free(path);
}

/* Removes those logs, once shortening them is not enough. Returns the same. */
static uint64_t remove_earlier_attempts(const struct log_file *log, uint64_t used, uint64_t quota)
{
    long last_removed = 0;
    for (long earlier = 1; earlier < log->attempt - ATTEMPTS_KEPT && used > quota; earlier++) {
        char *path = path_of_attempt(log, earlier);
        if (unlink(path) == 0) {
            used -= MIN(used, FILE_COST);
            last_removed = earlier;
        }
        free(path);
    }
    if (last_removed > 0) {
        note_removal(log, last_removed);
    }
    return used;
}

/* Returns the bytes that the logs of all attempts, instances and nodes take, and adds to *growing
 * the number of logs that are growing. */
static uint64_t list_logs(const char *directory, uint64_t *growing)
{
    uint64_t used = 0;
    DIR *logs = opendir(directory);
    for (const struct dirent *entry; logs && (entry = readdir(logs));) {
        struct stat file;
        if (fstatat(dirfd(logs), entry->d_name, &file, 0) == 0 && S_ISREG(file.st_mode)) {
            used += (uint64_t)MAX(MAX(file.st_size, FILE_COST), file.st_blocks * S_BLKSIZE);
            *growing += file.st_mtime + GROWING_S > time(NULL);
        }
    }
    if (logs) {
        closedir(logs);
    }
    return used;
}

/* Starts to keep only a tail, whose first contents are the last `taken_back` bytes of the file. */
static void begin_tail(struct log_file *log, size_t kept, size_t taken_back)
{
    log->size = MAX(lseek(log->fd, 0, SEEK_END), 0); /* the user may have emptied it */
    log->whole_from = MIN(log->whole_from, log->size);
    taken_back = MIN(taken_back, (size_t)(log->size - log->whole_from));
    log->tail = alloc(2 * kept);
    log->tail_kept = kept;
    log->left_out = 0;
    ssize_t got = pread(log->fd, log->tail, taken_back, log->size - (off_t)taken_back);
    log->tail_size = got == (ssize_t)taken_back ? taken_back : 0;
    log->cut = log->size - (off_t)log->tail_size;
}

static void end_tail(struct log_file *log)
{
    free(log->tail);
    log->tail = NULL;
    log->whole_from = log->size;
}

/* Three quarters of the share are for the starts of logs, and the rest is for their tails. */
static void find_room(struct log_file *log, size_t wanted)
{
    uint64_t began_ms = clock_monotonic_ms();
    uint64_t growing = 1;
    uint64_t used = list_logs(log->directory, &growing);
    struct disk_quota quota = disk_quota(log->directory, DISK_SHARE_LOGS, used);
    used = shorten_earlier_attempts(log, used, MAX(quota.size, SHORTEN_ABOVE));
    used = remove_earlier_attempts(log, used, MAX(quota.size, SHORTEN_ABOVE));
    uint64_t for_starts = quota.nearly_full ? 0 : quota.size / 4 * 3;
    uint64_t room = for_starts - MIN(for_starts, used);
    /* A log that keeps only a tail resumes only when there is plenty of room. Otherwise it would
     * get a new gap whenever a little room came free. */
    if (room >= wanted && (!log->tail || (room > for_starts / 2 && !log->file_is_stale))) {
        log->allowance = MAX(room / growing, wanted);
        log->free_quota = disk_quota(log->directory, DISK_SHARE_LOGS, 0).size;
        if (log->tail) {
            end_tail(log);
        }
    } else if (!log->tail) {
        log->allowance = 0;
        begin_tail(log, MIN(MAX(quota.size / 8 / growing, TAIL_LEAST), TAIL_MOST), 0);
    }
    uint64_t now_ms = clock_monotonic_ms();
    log->list_ms = now_ms + MAX(LIST_EVERY_MS, LIST_COST_FACTOR * (now_ms - began_ms));
}

/* Cancels the allowance if something else has taken much of the disk since it was set. */
static void check_allowance(struct log_file *log)
{
    uint64_t now_ms = clock_monotonic_ms();
    if (now_ms >= log->check_ms) {
        log->check_ms = now_ms + CHECK_EVERY_MS;
        if (disk_quota(log->directory, DISK_SHARE_LOGS, 0).size < log->free_quota / 4 * 3) {
            log->allowance = 0;
        }
    }
}

static int rewrite_tail(struct log_file *log)
{
    char *line =
        log->left_out ? alloc_printf(GAP_START "%" PRIu64 GAP_END, log->left_out) : alloc_copy("");
    log->size = log->cut;
    int error = replace_end(log->fd, &log->size, line, log->tail, log->tail_size);
    free(line);
    return error;
}

static void drop_from_tail(struct log_file *log, size_t size)
{
    memmove(log->tail, log->tail + size, log->tail_size - size);
    log->tail_size -= size;
    log->left_out += size;
    log->has_gap = log->file_is_stale = true;
}

static bool is_full(int error)
{
    return error == ENOSPC || error == EDQUOT || error == EFBIG;
}

/* On a full disk the file cannot grow, so the tail overwrites the bytes before it. */
static void fit_tail(struct log_file *log)
{
    off_t end = log->size;
    off_t needed = (off_t)(log->tail_size + sizeof GAP_START GAP_END + 20);
    off_t cut = MAX(MIN(log->cut, end - needed), log->whole_from);
    off_t short_by = needed - (end - cut);
    if (short_by >= (off_t)log->tail_size) {
        return;
    }
    log->left_out += (uint64_t)(log->cut - cut);
    log->cut = cut;
    drop_from_tail(log, (size_t)MAX(short_by, 0));
    log->file_is_stale = rewrite_tail(log) != 0;
}

static int write_tail(struct log_file *log, const char *bytes, size_t size)
{
    for (size_t done = 0, part; done < size; done += part) {
        if (log->tail_size == 2 * log->tail_kept) {
            drop_from_tail(log, excess(log->tail, log->tail_size, log->tail_kept));
        }
        part = MIN(size - done, 2 * log->tail_kept - log->tail_size);
        memcpy(log->tail + log->tail_size, bytes + done, part);
        log->tail_size += part;
    }
    int error =
        log->file_is_stale ? rewrite_tail(log) : write_bytes(log->fd, bytes, size, &log->size);
    log->file_is_stale = error != 0;
    if (is_full(error)) {
        fit_tail(log);
    }
    return error;
}

static int open_file(struct log_file *log)
{
    log->fd = open(log->path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (log->fd < 0) {
        return errno;
    }
    log->size = log->whole_from = MAX(lseek(log->fd, 0, SEEK_END), 0);
    struct disk_quota quota = disk_quota(log->directory, DISK_SHARE_LOGS, 0);
    log->free_quota = quota.size;
    log->allowance = quota.nearly_full ? 0 : quota.size / LOGS_ASSUMED;
    /* The allowance shrinks with each few attempts, because small and even empty logs add up. */
    log->allowance /= 1 + (uint64_t)log->attempt / ATTEMPTS_KEPT;
    if (log->attempt > ATTEMPTS_KEPT && log->allowance < FILE_COST) {
        find_room(log, 0);
    }
    return 0;
}

int log_file_write(struct log_file *log, const char *bytes, size_t size)
{
    int error = log->fd < 0 ? open_file(log) : 0;
    if (error || size == 0) {
        return error;
    }
    check_allowance(log);
    if (log->tail ? clock_monotonic_ms() >= log->list_ms : log->allowance < size) {
        find_room(log, size);
    }
    if (log->tail) {
        return write_tail(log, bytes, size);
    }
    off_t before = log->size;
    error = write_bytes(log->fd, bytes, size, &log->size);
    log->allowance -= size;
    if (is_full(error)) {
        size_t done = (size_t)(log->size - before);
        begin_tail(log, TAIL_LEAST, TAIL_LEAST);
        write_tail(log, bytes + done, size - done);
    }
    return error;
}

struct log_gap log_gap_find(const char *bytes, size_t size, off_t offset)
{
    struct log_gap gap = {0};
    for (const char *at = bytes;
         (at = memmem(at, size - (size_t)(at - bytes), GAP_END, strlen(GAP_END))); at++) {
        const char *line = memrchr(bytes, '\n', (size_t)(at - bytes));
        if (line && strncmp(line, GAP_START, strlen(GAP_START)) == 0) {
            gap = (struct log_gap){offset + (line - bytes),
                                   offset + (at - bytes) + (off_t)strlen(GAP_END),
                                   strtoull(line + strlen(GAP_START), NULL, 10)};
        }
    }
    return gap;
}
