#include "service/tail.h"

#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/text.h"

#define WINDOW (4L * 1024 * 1024)
#define LINES_MAX 100000

static char *read_end(const char *path, size_t *size)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat file;
    off_t length = fd >= 0 && fstat(fd, &file) == 0 ? file.st_size : 0;
    size_t wanted = (size_t)MIN(length, WINDOW);
    char *bytes = alloc(wanted + 1);
    ssize_t got = wanted ? pread(fd, bytes, wanted, length - (off_t)wanted) : 0;
    *size = (size_t)MAX(got, 0);
    if (fd >= 0) {
        close(fd);
    }
    return bytes;
}

/* Keeps only what follows the last carriage return, which for a progress bar is its last state. */
static json_t *shown_line(const char *start, const char *end)
{
    while (end > start && end[-1] == '\r') {
        end--;
    }
    const char *overwritten = memrchr(start, '\r', (size_t)(end - start));
    start = overwritten ? overwritten + 1 : start;
    char *text = text_clean(start, (size_t)(end - start));
    json_t *line = json_string(text);
    free(text);
    return line;
}

json_t *tail_lines(const char *path, size_t count)
{
    size_t size;
    char *bytes = read_end(path, &size);
    const char *end = bytes + size;
    const char *start = end;
    for (count = MIN(count, LINES_MAX); count > 0 && start > bytes; count--) {
        const char *newline = memrchr(bytes, '\n', (size_t)(start - 1 - bytes));
        start = newline ? newline + 1 : bytes;
    }
    json_t *lines = json_array();
    while (start < end) {
        const char *newline = memchr(start, '\n', (size_t)(end - start));
        json_array_append_new(lines, shown_line(start, newline ? newline : end));
        start = newline ? newline + 1 : end;
    }
    free(bytes);
    return lines;
}
