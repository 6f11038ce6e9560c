/* A file of JSON lines that is only ever appended to, by a process that may be killed. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "base/writer.h"

/* Added to the name of a file that has been rotated. */
#define LINES_OLDER ".1"

struct lines {
    struct writer *writer;
    struct sink *sink;
    uint64_t size; /* of the file, once all is written */
};

/* Gives `take` each object that the rotated file and the file hold, and cuts off a torn last line.
 * Lines that hold `minor`, if it is not NULL, are read only near the end. */
struct lines lines_open(struct writer *writer, const char *directory, const char *name,
                        const char *minor, void (*take)(void *data, json_t *object), void *data);

/* Call it after the file has been renamed or replaced. Lines that are still queued go to the old
 * one. */
void lines_reopen(struct lines *lines, const char *path);

/* Never blocks. Returns false if the line was dropped. */
bool lines_append(struct lines *lines, const json_t *object);

/* A count in the object; 0 if it has none. */
static inline uint64_t lines_count(const json_t *object, const char *key)
{
    json_int_t value = json_integer_value(json_object_get(object, key));
    return value > 0 ? (uint64_t)value : 0;
}

/* Any count as JSON, whose integers are signed. */
static inline json_int_t lines_integer(uint64_t count)
{
    return count > INT64_MAX ? INT64_MAX : (json_int_t)count;
}
