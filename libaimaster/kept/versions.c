#include "kept/versions.h"

#include <sys/param.h>

#include "base/alloc.h"

struct kept_versions kept_index_versions(const struct kept_index *index, uint64_t series)
{
    struct kept_versions versions = {0};
    for (size_t i = 0; i < kept_entry_count(index); i++) {
        const struct kept_entry *entry = &index->entries[i];
        bool wanted = entry->series && (!series || entry->series == series);
        for (size_t k = 0; wanted && k < KEPT_SLOTS; k++) {
            struct kept_version version = {entry->series, entry->slots[k].generation,
                                           entry->slots[k].mark, entry->world_size, 1};
            if (version.mark) {
                ARRAY_PUSH(versions, version);
            }
        }
    }
    kept_versions_merge(&versions);
    versions.count = MIN(versions.count, KEPT_VERSIONS_MAX);
    return versions;
}

int kept_entry_find(const struct kept_entry *entry, const struct kept_version *version)
{
    for (int k = 0; entry->series == version->series && k < KEPT_SLOTS; k++) {
        if (entry->slots[k].mark == version->mark &&
            entry->slots[k].generation == version->generation) {
            return k;
        }
    }
    return -1;
}
