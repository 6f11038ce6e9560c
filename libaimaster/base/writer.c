#include "base/writer.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>
#include <utlist.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log_file.h"
#include "base/spawn.h"
#include "base/thread.h"

#define BEHIND_SIZE (1024 * 1024)
#define FULL_SIZE (2 * 1024 * 1024)
#define KEPT_SIZE (256 * 1024)      /* of each lane, even when the writer is full */
#define MOST_SIZE (8 * 1024 * 1024) /* however many sinks there are */
#define STUCK_MS 1000

/* How long our exit waits for a reader that has paused. The wait is short if a child process can
 * write the rest, and long if that child would be killed when we exit. */
#define READER_MS 3000
#define LAST_PROCESS_READER_MS 60000

/* Writes are this small so that we notice a slow reader's progress, and so that a pipe accepts all
 * of a write or none of it. */
#define PIECE_SIZE PIPE_BUF

/* A sink's queued chunks of one urgency, oldest first. */
struct lane {
    struct chunk *chunks;
    size_t size;
};

struct sink {
    struct writer *writer;
    char *path; /* NULL for a log, and for a descriptor that is not ours */
    int fd;
    struct log_file *log;
    _Atomic bool cut;
    struct lane lanes[2];
    size_t refused; /* bytes that were refused since the last chunk */
};

struct chunk {
    struct chunk *prev, *next;
    struct chunk *older, *newer; /* in its lane */
    struct sink *sink;
    struct lane *lane;
    bool closes;
    size_t lost; /* bytes that were dropped before it */
    size_t done;
    size_t size;
    char bytes[];
};

struct writer {
    pthread_t thread;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    struct chunk *queue;
    struct chunk *writing;
    int reader_fd; /* the descriptor of sink_of_descriptor, or -1 */
    bool finishing;
    _Atomic size_t held;
    _Atomic uint64_t moved_ms;
    _Atomic int error;
};

/* The thread can be cancelled only in here, where *done records how much has been written. */
static int write_all(struct sink *sink, const char *bytes, size_t size, size_t *done)
{
    int error = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, NULL);
    while (*done < size && !error) {
        ssize_t written = write(sink->fd, bytes + *done, MIN(size - *done, PIECE_SIZE));
        if (written >= 0) {
            *done += (size_t)written;
            sink->writer->moved_ms = clock_monotonic_ms();
        } else if (errno == EAGAIN) {
            poll(&(struct pollfd){.fd = sink->fd, .events = POLLOUT}, 1, -1);
        } else if (errno != EINTR) {
            error = errno;
        }
    }
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
    return error;
}

static int write_bytes(struct sink *sink, const char *bytes, size_t size, size_t *done)
{
    if (sink->log) {
        int error = log_file_write(sink->log, bytes, size);
        sink->cut = log_file_has_gap(sink->log);
        return error;
    }
    if (sink->fd < 0) {
        sink->fd = open(sink->path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    }
    return sink->fd < 0 ? errno : write_all(sink, bytes, size, done);
}

static void write_loss_notice(struct sink *sink, size_t lost)
{
    static const char reader[] =
        "were not shown here, because this output was blocked; see `aimaster "
        "logs`";
    static const char disk[] = "are left out here, because the disk did not answer";
    char *line = alloc_printf("\naimaster: %zu bytes %s\n", lost, sink->log ? disk : reader);
    write_bytes(sink, line, strlen(line), &(size_t){0});
    free(line);
}

static void sink_free(struct sink *sink)
{
    if (sink->log) {
        log_file_free(sink->log);
    } else if (sink->path && sink->fd >= 0) {
        close(sink->fd);
    }
    free(sink->path);
    free(sink);
}

static void write_chunk(struct writer *writer, struct chunk *chunk)
{
    if (chunk->lost > 0) {
        write_loss_notice(chunk->sink, chunk->lost);
        chunk->lost = 0;
    }
    int error = write_bytes(chunk->sink, chunk->bytes, chunk->size, &chunk->done);
    if (!writer->error) {
        writer->error = error;
    }
    if (chunk->closes) {
        sink_free(chunk->sink);
    }
}

/* With the mutex held. */
static void unqueue(struct writer *writer, struct chunk *chunk)
{
    /* NOLINTBEGIN(clang-analyzer-core.NullDereference): both lists hold `chunk` */
    DL_DELETE(writer->queue, chunk);
    DL_DELETE2(chunk->lane->chunks, chunk, older, newer);
    /* NOLINTEND(clang-analyzer-core.NullDereference) */
    chunk->lane->size -= sizeof *chunk + chunk->size;
}

static void chunk_free(struct writer *writer, struct chunk *chunk)
{
    writer->held -= sizeof *chunk + chunk->size;
    free(chunk);
}

static struct chunk *take(struct writer *writer)
{
    pthread_mutex_lock(&writer->mutex);
    while (!writer->queue && !writer->finishing) {
        pthread_cond_wait(&writer->changed, &writer->mutex);
    }
    struct chunk *chunk = writer->queue;
    if (chunk) {
        unqueue(writer, chunk);
    }
    pthread_mutex_unlock(&writer->mutex);
    return chunk;
}

static void *work(void *data)
{
    struct writer *writer = data;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
    while (writer->writing || (writer->writing = take(writer))) {
        write_chunk(writer, writer->writing);
        writer->moved_ms = clock_monotonic_ms();
        chunk_free(writer, writer->writing);
        writer->writing = NULL;
    }
    return NULL;
}

struct writer *writer_new(void)
{
    struct writer *writer = alloc(sizeof *writer);
    writer->reader_fd = -1;
    pthread_mutex_init(&writer->mutex, NULL);
    pthread_cond_init(&writer->changed, NULL);
    writer->thread = thread_start(work, writer);
    return writer;
}

static bool has_moved_within(struct writer *writer, uint64_t time_ms)
{
    uint64_t moved_ms = writer->moved_ms;
    return clock_monotonic_ms() - moved_ms < time_ms;
}

static bool join(struct writer *writer)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += 2;
    return pthread_timedjoin_np(writer->thread, NULL, &deadline) == 0;
}

/* The child would be killed if we are a container's first process, or the session leader of the
 * terminal. */
static uint64_t exit_wait_ms(const struct writer *writer)
{
    if (writer->reader_fd < 0) {
        return STUCK_MS;
    }
    bool last = getpid() == 1 || tcgetsid(writer->reader_fd) == getpid();
    return last ? LAST_PROCESS_READER_MS : READER_MS;
}

/* Lets a child process write the rest. The job can then exit and free its nodes while, say, someone
 * has left `less` open on its output. */
static void hand_over(struct writer *writer)
{
    pthread_cancel(writer->thread);
    struct spawn_options options = {.name = "aim-output", .detail = "waits for its reader"};
    if (!join(writer) || spawn(&options) != 0) {
        return;
    }
    for (int fd = 0; fd < writer->reader_fd; fd++) {
        close(fd);
    }
    closefrom(writer->reader_fd + 1);
    signal(SIGPIPE, SIG_DFL);
    sigprocmask(SIG_SETMASK, &(sigset_t){0}, NULL);
    work(writer);
    _exit(0);
}

void writer_finish(struct writer *writer)
{
    pthread_mutex_lock(&writer->mutex);
    writer->finishing = true;
    pthread_cond_signal(&writer->changed);
    pthread_mutex_unlock(&writer->mutex);
    do {
        if (join(writer)) {
            free(writer);
            return;
        }
    } while (has_moved_within(writer, exit_wait_ms(writer)));
    if (writer->reader_fd >= 0) {
        hand_over(writer);
    }
}

bool writer_is_behind(struct writer *writer)
{
    return writer->held > BEHIND_SIZE && has_moved_within(writer, STUCK_MS);
}

int writer_error(struct writer *writer)
{
    return writer->error;
}

/* Call it with the mutex held. The newest chunk is never dropped, because the end of an output
 * holds the error. */
static bool drop_oldest(struct writer *writer, struct lane *lane)
{
    size_t kept = writer->held > MOST_SIZE / 2 ? KEPT_SIZE / 16 : KEPT_SIZE;
    bool dropped = false;
    for (struct chunk *oldest = lane->chunks, *next;
         (next = oldest->newer) && writer->held > FULL_SIZE && lane->size > kept; oldest = next) {
        next->lost += oldest->lost + oldest->size;
        unqueue(writer, oldest);
        chunk_free(writer, oldest);
        dropped = true;
    }
    return dropped;
}

/* Returns false if older bytes were dropped to make room. */
static bool enqueue(struct sink *sink, struct lane *lane, const char *bytes, size_t size,
                    bool closes)
{
    struct writer *writer = sink->writer;
    struct chunk *chunk = alloc(sizeof *chunk + size);
    *chunk = (struct chunk){
        .sink = sink, .lane = lane, .closes = closes, .lost = sink->refused, .size = size};
    sink->refused = 0;
    memcpy(chunk->bytes, bytes, size);
    if (atomic_fetch_add(&writer->held, sizeof *chunk + size) == 0) {
        writer->moved_ms = clock_monotonic_ms();
    }
    pthread_mutex_lock(&writer->mutex);
    DL_APPEND(writer->queue, chunk);
    DL_APPEND2(lane->chunks, chunk, older, newer);
    lane->size += sizeof *chunk + size;
    bool whole = sink->path || closes || !drop_oldest(writer, lane);
    pthread_cond_signal(&writer->changed);
    pthread_mutex_unlock(&writer->mutex);
    return whole;
}

static struct sink *sink_new(struct writer *writer, int fd)
{
    struct sink *sink = alloc(sizeof *sink);
    sink->writer = writer;
    sink->fd = fd;
    return sink;
}

struct sink *sink_of_descriptor(struct writer *writer, int fd)
{
    writer->reader_fd = fd;
    return sink_new(writer, fd);
}

struct sink *sink_of_log(struct writer *writer, const char *path)
{
    struct sink *sink = sink_new(writer, -1);
    sink->log = log_file_new(path);
    enqueue(sink, sink->lanes, "", 0, false);
    return sink;
}

struct sink *sink_of_path(struct writer *writer, const char *path)
{
    struct sink *sink = sink_new(writer, -1);
    sink->path = alloc_copy(path);
    enqueue(sink, sink->lanes, "", 0, false);
    return sink;
}

bool sink_put(struct sink *sink, const char *bytes, size_t size, bool urgent)
{
    if (sink->writer->held >= (sink->path ? FULL_SIZE : MOST_SIZE)) {
        sink->refused += sink->path ? 0 : size;
        return false;
    }
    return enqueue(sink, &sink->lanes[urgent], bytes, size, false);
}

bool sink_is_cut(const struct sink *sink)
{
    return sink->cut;
}

void sink_close(struct sink *sink)
{
    enqueue(sink, sink->lanes, "", 0, true);
}
