#include "base/proc/file.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"

#define ROOT "/proc/"

/* Fills `path` from the calling function's `format` and the arguments after it. */
#define FORMAT_PATH(path, format)                                                                  \
    do {                                                                                           \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        (path) = (struct proc_path){ROOT};                                                         \
        vsnprintf((path).text + strlen(ROOT), sizeof(path).text - strlen(ROOT), format,            \
                  arguments);                                                                      \
        va_end(arguments);                                                                         \
    } while (0)

struct proc_path proc_path(const char *format, ...)
{
    struct proc_path path;
    FORMAT_PATH(path, format);
    return path;
}

size_t proc_text_at(char *text, size_t capacity, const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t got = fd < 0 ? 0 : read(fd, text, capacity - 1);
    size_t size = got > 0 ? (size_t)got : 0;
    if (fd >= 0) {
        close(fd);
    }
    text[size] = '\0';
    return size;
}

size_t proc_text(char *text, size_t capacity, const char *format, ...)
{
    struct proc_path path;
    FORMAT_PATH(path, format);
    return proc_text_at(text, capacity, path.text);
}

/* These files give their size as 0, so the buffer grows until the end is reached. */
char *proc_contents(size_t *size, const char *format, ...)
{
    struct proc_path path;
    FORMAT_PATH(path, format);
    int fd = open(path.text, O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        return NULL;
    }
    size_t capacity = 1024;
    size_t length = 0;
    char *text = alloc(capacity + 1);
    ssize_t got;
    while ((got = read(fd, text + length, capacity - length)) > 0) {
        length += (size_t)got;
        if (length == capacity) {
            capacity *= 4;
            char *larger = memcpy(alloc(capacity + 1), text, length);
            free(text);
            text = larger;
        }
    }
    int error = errno;
    close(fd);
    if (got < 0) {
        free(text);
        errno = error;
        return NULL;
    }
    if (size) {
        *size = length;
    }
    return text;
}

bool proc_stat(struct stat *out, const char *format, ...)
{
    struct proc_path path;
    FORMAT_PATH(path, format);
    return stat(path.text, out) == 0;
}

struct proc_numbers proc_list(const char *format, ...)
{
    struct proc_path path;
    FORMAT_PATH(path, format);
    struct proc_numbers numbers = {0};
    DIR *directory = opendir(path.text);
    if (!directory) {
        return numbers;
    }
    for (const struct dirent *entry; (entry = readdir(directory));) {
        if (isdigit((unsigned char)entry->d_name[0])) {
            ARRAY_PUSH(numbers, (int)strtol(entry->d_name, NULL, 10));
        }
    }
    closedir(directory);
    return numbers;
}

uint64_t proc_number_after(const char *text, const char *label)
{
    const char *at = strstr(text, label);
    return at ? strtoull(at + strlen(label), NULL, 10) : 0;
}
