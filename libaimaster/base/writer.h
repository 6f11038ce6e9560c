/* Writes from a thread of its own, so that a blocked terminal or a dead file
 * server never stalls the caller. What it holds is bounded; the rest is dropped. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct writer;
struct sink;

struct writer *writer_new(void);

/* Waits until all is written, or until nothing has moved for a while. In that
 * case the thread is left where it is stuck, so the process should exit. */
void writer_finish(struct writer *writer);

/* Whether the caller should slow down: much is queued, and it is still moving. */
bool writer_is_behind(struct writer *writer);

/* The errno of the first write that failed, or 0. */
int writer_error(struct writer *writer);

struct sink *sink_of_descriptor(struct writer *writer, int fd);

/* The file is created if need be, and appended to. */
struct sink *sink_of_path(struct writer *writer, const char *path);

/* Returns false if the bytes were dropped. `urgent` ones have room of their own. */
bool sink_put(struct sink *sink, const char *bytes, size_t size, bool urgent);

void sink_close(struct sink *sink);
