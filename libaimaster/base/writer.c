#include "base/writer.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#include <utlist.h>

#include "base/alloc.h"
#include "base/clock.h"

#define BEHIND_SIZE (1024 * 1024)
#define FULL_SIZE (2 * 1024 * 1024)
#define URGENT_SIZE (FULL_SIZE + 256 * 1024)
#define STUCK_MS 1000

/* Small enough that a slow reader is seen to move. */
#define PIECE_SIZE (16 * 1024)

struct sink {
    struct writer *writer;
    char *path; /* NULL if the descriptor is not ours */
    int fd;
};

struct chunk {
    struct chunk *prev, *next;
    struct sink *sink;
    bool closes;
    size_t size;
    char bytes[];
};

struct writer {
    pthread_t thread;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    struct chunk *queue;
    bool finishing;
    _Atomic size_t held;
    _Atomic uint64_t moved_ms;
    _Atomic int error;
};

static void write_chunk(struct writer *writer, const struct chunk *chunk)
{
    struct sink *sink = chunk->sink;
    int error = 0;
    if (sink->fd < 0) {
        sink->fd = open(sink->path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
        error = sink->fd < 0 ? errno : 0;
    }
    for (size_t done = 0; done < chunk->size && !error;) {
        size_t size = chunk->size - done;
        ssize_t written =
            write(sink->fd, chunk->bytes + done, size < PIECE_SIZE ? size : PIECE_SIZE);
        if (written >= 0) {
            done += (size_t)written;
            writer->moved_ms = clock_monotonic_ms();
        } else if (errno == EAGAIN) {
            poll(&(struct pollfd){.fd = sink->fd, .events = POLLOUT}, 1, -1);
        } else if (errno != EINTR) {
            error = errno;
        }
    }
    if (!writer->error) {
        writer->error = error;
    }
    if (chunk->closes) {
        if (sink->path && sink->fd >= 0) {
            close(sink->fd);
        }
        free(sink->path);
        free(sink);
    }
}

static struct chunk *take(struct writer *writer)
{
    pthread_mutex_lock(&writer->mutex);
    while (!writer->queue && !writer->finishing) {
        pthread_cond_wait(&writer->changed, &writer->mutex);
    }
    struct chunk *chunk = writer->queue;
    if (chunk) {
        DL_DELETE(writer->queue, chunk);
    }
    pthread_mutex_unlock(&writer->mutex);
    return chunk;
}

static void *work(void *data)
{
    struct writer *writer = data;
    for (struct chunk *chunk; (chunk = take(writer));) {
        write_chunk(writer, chunk);
        writer->moved_ms = clock_monotonic_ms();
        writer->held -= sizeof *chunk + chunk->size;
        free(chunk);
    }
    return NULL;
}

struct writer *writer_new(void)
{
    struct writer *writer = alloc(sizeof *writer);
    pthread_mutex_init(&writer->mutex, NULL);
    pthread_cond_init(&writer->changed, NULL);
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&writer->thread, NULL, work, writer) != 0) {
        abort();
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return writer;
}

static bool is_moving(struct writer *writer)
{
    uint64_t moved_ms = writer->moved_ms;
    return clock_monotonic_ms() - moved_ms < STUCK_MS;
}

void writer_finish(struct writer *writer)
{
    pthread_mutex_lock(&writer->mutex);
    writer->finishing = true;
    pthread_cond_signal(&writer->changed);
    pthread_mutex_unlock(&writer->mutex);
    do {
        struct timespec deadline;
        clock_gettime(CLOCK_REALTIME, &deadline);
        deadline.tv_sec += 2;
        if (pthread_timedjoin_np(writer->thread, NULL, &deadline) == 0) {
            free(writer);
            return;
        }
    } while (is_moving(writer));
}

bool writer_is_behind(struct writer *writer)
{
    return writer->held > BEHIND_SIZE && is_moving(writer);
}

int writer_error(struct writer *writer)
{
    return writer->error;
}

static void enqueue(struct sink *sink, const char *bytes, size_t size, bool closes)
{
    struct writer *writer = sink->writer;
    struct chunk *chunk = alloc(sizeof *chunk + size);
    *chunk = (struct chunk){.sink = sink, .closes = closes, .size = size};
    memcpy(chunk->bytes, bytes, size);
    if (atomic_fetch_add(&writer->held, sizeof *chunk + size) == 0) {
        writer->moved_ms = clock_monotonic_ms();
    }
    pthread_mutex_lock(&writer->mutex);
    DL_APPEND(writer->queue, chunk);
    pthread_cond_signal(&writer->changed);
    pthread_mutex_unlock(&writer->mutex);
}

struct sink *sink_of_descriptor(struct writer *writer, int fd)
{
    struct sink *sink = alloc(sizeof *sink);
    *sink = (struct sink){.writer = writer, .fd = fd};
    return sink;
}

struct sink *sink_of_path(struct writer *writer, const char *path)
{
    struct sink *sink = sink_of_descriptor(writer, -1);
    sink->path = alloc_copy(path);
    enqueue(sink, "", 0, false);
    return sink;
}

bool sink_put(struct sink *sink, const char *bytes, size_t size, bool urgent)
{
    if (sink->writer->held >= (urgent ? URGENT_SIZE : FULL_SIZE)) {
        return false;
    }
    enqueue(sink, bytes, size, false);
    return true;
}

void sink_close(struct sink *sink)
{
    enqueue(sink, "", 0, true);
}
