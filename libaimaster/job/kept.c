#include "job/kept.h"

#include "base/alloc.h"

#define COMPARE(one, other) (((one) > (other)) - ((one) < (other)))

static int by_series_then_age(const void *first, const void *second)
{
    const struct kept_version *one = first;
    const struct kept_version *other = second;
    int order = COMPARE(one->series, other->series);
    order = order ? order : COMPARE(other->generation, one->generation);
    order = order ? order : COMPARE(other->mark, one->mark);
    return order ? order : COMPARE(one->world_size, other->world_size);
}

void kept_versions_merge(struct kept_versions *versions)
{
    if (versions->count == 0) {
        return;
    }
    struct kept_version *items = versions->items;
    qsort(items, versions->count, sizeof *items, by_series_then_age);
    size_t last = 0;
    for (size_t i = 1; i < versions->count; i++) {
        if (by_series_then_age(&items[last], &items[i]) == 0) {
            items[last].ranks += items[i].ranks;
        } else {
            items[++last] = items[i];
        }
    }
    versions->count = last + 1;
}

/* Leaves each series' newest whole version, or with `oldest` its oldest. */
static void choose_whole(struct kept_versions *versions, bool oldest)
{
    size_t count = 0;
    ARRAY_EACH (version, *versions) {
        struct kept_version *chosen = count ? &versions->items[count - 1] : NULL;
        if (version->ranks != version->world_size) {
            continue;
        }
        if (!chosen || chosen->series != version->series) {
            versions->items[count++] = *version;
        } else if (oldest && !kept_is_final(chosen->mark)) {
            *chosen = *version;
        }
    }
    versions->count = count;
}

void kept_versions_choose(struct kept_versions *versions, enum kept_fallback fallback)
{
    kept_versions_merge(versions);
    choose_whole(versions, fallback == FALLBACK_OLDER);
    if (fallback == FALLBACK_CHECKPOINT) {
        size_t ended = 0;
        ARRAY_EACH (version, *versions) {
            if (kept_is_final(version->mark)) {
                versions->items[ended++] = *version;
            }
        }
        versions->count = ended;
    }
}

void kept_versions_copy(struct kept_versions *to, struct kept_versions from)
{
    to->count = 0;
    ARRAY_EACH (version, from) {
        ARRAY_PUSH(*to, *version);
    }
}
