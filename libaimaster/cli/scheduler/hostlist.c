#include "cli/scheduler/hostlist.h"

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"

enum { DIGITS_MAX = 18 };

/* "08-11" or "7". Numbers are padded to the width of the first. */
struct range {
    uint64_t first;
    uint64_t count;
    int width;
};

static bool read_number(const char **at, uint64_t *out)
{
    size_t digits = strspn(*at, "0123456789");
    *out = strtoull(*at, NULL, 10);
    *at += digits;
    return digits > 0 && digits <= DIGITS_MAX;
}

/* `at` starts on the '[' or ',' before the range, and ends on the ',' or ']' after it. */
static bool read_range(const char **at, struct range *out)
{
    const char *start = ++*at;
    bool valid = read_number(at, &out->first);
    out->width = (int)(*at - start);
    uint64_t last = out->first;
    if (**at == '-') {
        ++*at;
        valid = read_number(at, &last) && valid;
    }
    out->count = last - out->first + 1;
    return valid && last >= out->first && (**at == ',' || **at == ']');
}

/* How many numbers are in the brackets, which `at` crosses; 0 if they are malformed. */
static uint64_t count_numbers(const char **at)
{
    uint64_t count = 0;
    for (struct range range; **at != ']'; count += range.count) {
        if (!read_range(at, &range) || count + range.count > INT_MAX) {
            return 0;
        }
    }
    return count;
}

/* How many hosts one entry stands for, leaving `at` on its end; 0 if it is malformed. */
static uint64_t count_hosts(const char **at)
{
    uint64_t count = **at && **at != ',';
    for (; count > 0 && **at && **at != ','; ++*at) {
        count *= **at == '[' ? count_numbers(at) : **at != ']';
        count = count > INT_MAX ? 0 : count;
    }
    return count;
}

static void print_number(FILE *name, const char *brackets, uint64_t index)
{
    for (struct range range; read_range(&brackets, &range); index -= range.count) {
        if (index < range.count) {
            fprintf(name, "%0*llu", range.width, (unsigned long long)range.first + index);
            return;
        }
    }
}

/* With several brackets, as in "rack[1-2]n[1-8]", the last turns fastest. */
static char *host_of_entry(const char *at, uint64_t count, uint64_t index)
{
    char *text;
    size_t size;
    FILE *name = open_memstream(&text, &size);
    for (; *at && *at != ','; at++) {
        const char *brackets = at;
        uint64_t numbers = *at == '[' ? count_numbers(&at) : 0;
        if (numbers == 0 || numbers > count) {
            fputc(*at, name);
            continue;
        }
        count /= numbers;
        print_number(name, brackets, index / count % numbers);
    }
    fclose(name);
    return text;
}

char *hostlist_at(const char *list, int index)
{
    for (const char *at = list; index >= 0; at++) {
        const char *entry = at;
        uint64_t count = count_hosts(&at);
        if ((uint64_t)index < count) {
            return host_of_entry(entry, count, (uint64_t)index);
        }
        if (count == 0 || !*at) {
            break;
        }
        index -= (int)count;
    }
    return NULL;
}
