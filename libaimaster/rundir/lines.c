#include "rundir/lines.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/disk.h"
#include "rundir/report_format.h"

#define NEAR_THE_END (256 * 1024)

/* Returns whether a torn line is left at the end. */
static bool replay(const char *path, const char *minor, void (*take)(void *, json_t *), void *data)
{
    struct stat facts;
    FILE *file = stat(path, &facts) == 0 && S_ISREG(facts.st_mode) ? fopen(path, "r+e") : NULL;
    if (!file) {
        return false;
    }
    char *line = NULL;
    size_t capacity = 0;
    off_t whole = 0;
    for (ssize_t size; (size = getline(&line, &capacity, file)) > 0 && line[size - 1] == '\n';) {
        whole += size;
        bool skipped = minor && facts.st_size - whole > NEAR_THE_END && strstr(line, minor);
        json_t *object = skipped ? NULL : json_loadb(line, (size_t)size, 0, NULL);
        if (json_is_object(object)) {
            report_mask(object);
            take(data, object);
        }
        json_decref(object);
    }
    bool torn = whole < facts.st_size && (!feof(file) || ftruncate(fileno(file), whole) != 0);
    free(line);
    fclose(file);
    return torn;
}

struct lines lines_open(struct writer *writer, const char *directory, const char *name,
                        const char *minor, void (*take)(void *data, json_t *object), void *data)
{
    char *path = alloc_printf("%s/%s", directory, name);
    char *older = alloc_printf("%s" LINES_OLDER, path);
    replay(older, minor, take, data);
    free(older);
    bool torn = replay(path, minor, take, data);
    struct lines lines = {
        .writer = writer, .size = disk_usage(path), .sink = sink_of_path(writer, path)};
    if (torn) {
        sink_put(lines.sink, "\n", 1, false);
    }
    free(path);
    return lines;
}

void lines_reopen(struct lines *lines, const char *path)
{
    sink_close(lines->sink);
    lines->size = disk_usage(path);
    lines->sink = sink_of_path(lines->writer, path);
}

bool lines_append(struct lines *lines, const json_t *object)
{
    char *text = json_dumps(object, JSON_COMPACT | JSON_REAL_PRECISION(6));
    /* A disk that was full may have taken half a line, so this one must begin on a new line. */
    char *line = alloc_printf("%s%s\n", writer_error(lines->writer) ? "\n" : "", text);
    bool taken = sink_put(lines->sink, line, strlen(line), false);
    lines->size += taken ? strlen(line) : 0;
    free(line);
    free(text);
    return taken;
}
