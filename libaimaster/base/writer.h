/* Writes from a thread of its own, so that a blocked terminal or a dead file server never stalls
 * the caller. Its queue has a size limit. A sink is one destination: a descriptor, a log or a
 * file. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct writer;
struct sink;

struct writer *writer_new(void);

/* Waits until everything is written, or until no write has succeeded for a while. In the second
 * case the process should exit soon. If the thread is stuck on a file, it is left there. If it is
 * stuck on a descriptor, a child process takes over, and lives until the reader has read the rest
 * or has gone. */
void writer_finish(struct writer *writer);

/* Whether the caller should slow down: much is queued, but writes still succeed. */
bool writer_is_behind(struct writer *writer);

/* The errno of the first write that failed, or 0. */
int writer_error(struct writer *writer);

/* When the writer is full, these two kinds of sink drop their oldest bytes, and write a line that
 * says so. A descriptor needs a writer to itself. For logs, see base/log_file.h. */
struct sink *sink_of_descriptor(struct writer *writer, int fd);
struct sink *sink_of_log(struct writer *writer, const char *path);

/* Appends to a file, which is created if need be. When the writer is full, this kind of sink
 * refuses new bytes. */
struct sink *sink_of_path(struct writer *writer, const char *path);

/* Returns false if any bytes were dropped. `urgent` bytes are dropped only to make room for other
 * urgent ones. */
bool sink_put(struct sink *sink, const char *bytes, size_t size, bool urgent);

/* Whether part of a log has been left out to keep room on the disk. */
bool sink_is_cut(const struct sink *sink);

void sink_close(struct sink *sink);
