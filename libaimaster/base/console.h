/* Our standard output and error, which show the instances' lines, each with its prefix, and our own
 * messages. Only console_free can block. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct console;

struct console *console_new(void);
void console_free(struct console *console);

/* Shows a line, or a part of one, on descriptor 1 or 2. It is buffered until console_flush.
 * `source` identifies who wrote it, so that an unfinished line is continued only by the same
 * source. */
void console_show(struct console *console, int fd, const void *source, const char *prefix,
                  const char *bytes, size_t size);
void console_flush(struct console *console);

/* Shows a message of our own, which may have several lines. */
void console_say(struct console *console, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

bool console_is_behind(struct console *console);
