/* Memory for our own programs, which abort when it runs out. The library must not use it, because
 * it may never end the training process. */
#pragma once

#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Zeroed memory. */
void *alloc(size_t size) __attribute__((returns_nonnull));
char *alloc_copy(const char *text) __attribute__((returns_nonnull));
char *alloc_printf(const char *format, ...) __attribute__((format(printf, 1, 2), returns_nonnull));
char *alloc_vprintf(const char *format, va_list arguments)
    __attribute__((format(printf, 1, 0), returns_nonnull));

/* A growing array. All zeros is an empty one, and free(array.items) releases it. */
#define ARRAY(type)                                                                                \
    struct {                                                                                       \
        __typeof__(type) *items;                                                                   \
        size_t count;                                                                              \
    }

/* Appends an item. The array may move, which invalidates pointers into it. */
#define ARRAY_PUSH(array, ...)                                                                     \
    ((array).items = array_grow((array).items, (array).count, sizeof *(array).items),              \
     (array).items[(array).count] = (__VA_ARGS__), (void)(array).count++)

/* Visits a pointer to each item. */
#define ARRAY_EACH(item, array)                                                                    \
    for (__auto_type(item) = (array).items; (item) && (item) < (array).items + (array).count;      \
         (item)++)

void *array_grow(void *items, size_t count, size_t item_size) __attribute__((returns_nonnull));
