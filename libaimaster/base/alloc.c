#include "base/alloc.h"

#include <stdio.h>
#include <string.h>

static void *checked(void *memory)
{
    if (!memory) {
        fputs("aimaster: out of memory\n", stderr);
        abort();
    }
    return memory;
}

void *alloc(size_t size)
{
    return checked(calloc(1, size ? size : 1));
}

char *alloc_copy(const char *text)
{
    return checked(strdup(text));
}

char *alloc_vprintf(const char *format, va_list arguments)
{
    char *text = NULL;
    return checked(vasprintf(&text, format, arguments) < 0 ? NULL : text);
}

char *alloc_printf(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = alloc_vprintf(format, arguments);
    va_end(arguments);
    return text;
}

/* The capacity is the next power of two, so it need not be stored. */
void *array_grow(void *items, size_t count, size_t item_size)
{
    if (items && (count & (count - 1)) != 0) {
        return items;
    }
    return checked(reallocarray(items, count ? 2 * count : 1, item_size));
}
