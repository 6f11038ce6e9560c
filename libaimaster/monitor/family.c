#include "monitor/family.h"

#include <stdbool.h>
#include <string.h>

#include "base/alloc.h"
#include "base/text.h"

struct family family_begin(FILE *out, const char *type, const char *name, const char *help)
{
    fprintf(out, "# HELP aimaster_%s %s\n# TYPE aimaster_%s %s\n", name, help, name, type);
    return (struct family){out, name};
}

struct family family_gauge(FILE *out, const char *name, const char *help)
{
    return family_begin(out, "gauge", name, help);
}

struct family family_counter(FILE *out, const char *name, const char *help)
{
    return family_begin(out, "counter", name, help);
}

static bool is_plain(const char *text)
{
    while (*text >= ' ' && *text <= '~') {
        text++;
    }
    return !*text;
}

/* Values must be valid UTF-8, or Prometheus refuses the whole scrape. */
static void put_label(FILE *out, const char *name, const char *value)
{
    char *clean = is_plain(value) ? alloc_copy(value) : text_clean(value, strlen(value));
    fprintf(out, "%s=\"", name);
    for (const char *at = clean; *at; at++) {
        if (strchr("\\\"\n", *at)) {
            fputc('\\', out);
        }
        fputc(*at == '\n' ? 'n' : *at, out);
    }
    fputc('"', out);
    free(clean);
}

void family_put_part(struct family family, const char *suffix, const char *const *labels,
                     double value)
{
    fprintf(family.out, "aimaster_%s%s", family.name, suffix);
    for (size_t i = 0; labels && labels[i]; i += 2) {
        fputc(i ? ',' : '{', family.out);
        put_label(family.out, labels[i], labels[i + 1]);
    }
    fprintf(family.out, "%s %.15g\n", labels ? "}" : "", value);
}

void family_put(struct family family, const char *const *labels, double value)
{
    family_put_part(family, "", labels, value);
}
