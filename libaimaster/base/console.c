#include "base/console.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/writer.h"

struct screen {
    struct writer *writer;
    struct sink *sink;
    const void *source; /* who wrote the unfinished line, or NULL */
    bool returned;      /* that line's last byte is a carriage return */
    size_t size;
    char buffer[32 * 1024];
};

/* If both descriptors lead to the same file or terminal, they share one screen, so that their lines
 * stay in order. */
struct console {
    struct screen *out;
    struct screen *error;
};

static struct screen *screen_new(int fd)
{
    struct screen *screen = alloc(sizeof *screen);
    screen->writer = writer_new();
    screen->sink = sink_of_descriptor(screen->writer, fd);
    return screen;
}

static void flush(struct screen *screen, bool urgent)
{
    if (screen->size > 0) {
        sink_put(screen->sink, screen->buffer, screen->size, urgent);
    }
    screen->size = 0;
}

static void add(struct screen *screen, const char *bytes, size_t size, bool urgent)
{
    while (size > 0) {
        size_t room = sizeof screen->buffer - screen->size;
        size_t part = size < room ? size : room;
        memcpy(screen->buffer + screen->size, bytes, part);
        screen->size += part;
        bytes += part;
        size -= part;
        if (screen->size == sizeof screen->buffer) {
            flush(screen, urgent);
        }
    }
}

static void screen_free(struct screen *screen)
{
    add(screen, "\n", screen->source ? 1 : 0, true);
    flush(screen, true);
    sink_close(screen->sink);
    writer_finish(screen->writer);
    free(screen);
}

struct console *console_new(void)
{
    struct console *console = alloc(sizeof *console);
    struct stat out;
    struct stat error;
    bool same = fstat(STDOUT_FILENO, &out) == 0 && fstat(STDERR_FILENO, &error) == 0 &&
                out.st_dev == error.st_dev && out.st_ino == error.st_ino;
    console->error = screen_new(STDERR_FILENO);
    console->out = same ? console->error : screen_new(STDOUT_FILENO);
    return console;
}

void console_free(struct console *console)
{
    if (console->out != console->error) {
        screen_free(console->out);
    }
    screen_free(console->error);
    free(console);
}

void console_show(struct console *console, int fd, const void *source, const char *prefix,
                  const char *bytes, size_t size)
{
    struct screen *screen = fd == STDOUT_FILENO ? console->out : console->error;
    bool continues = screen->source == source;
    if (screen->source && !continues) {
        add(screen, "\n", 1, false);
    }
    bool only_ends = size == 1 && (bytes[0] == '\n' || bytes[0] == '\r');
    bool only_returns = size == 1 && bytes[0] == '\r';
    if (continues ? screen->returned && !only_ends : !only_returns) {
        add(screen, prefix, strlen(prefix), false);
    }
    add(screen, bytes, size, false);
    screen->source = bytes[size - 1] == '\n' ? NULL : source;
    screen->returned = bytes[size - 1] == '\r';
}

void console_flush(struct console *console)
{
    flush(console->out, false);
    flush(console->error, false);
}

void console_say(struct console *console, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = alloc_vprintf(format, arguments);
    va_end(arguments);

    struct screen *screen = console->error;
    char *line = alloc_printf("%saimaster: %s\n", screen->source ? "\n" : "", text);
    console_flush(console);
    add(screen, line, strlen(line), true);
    flush(screen, true);
    screen->source = NULL;
    free(line);
    free(text);
}

bool console_is_behind(struct console *console)
{
    return writer_is_behind(console->out->writer) || writer_is_behind(console->error->writer);
}
