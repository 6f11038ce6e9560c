/* Reading a node's index. It does no I/O. */
#pragma once

#include "kept/index.h"

/* The entries that may be in use. Ranks can write the index, so the count is not trusted. */
static inline size_t kept_entry_count(const struct kept_index *index)
{
    size_t count = index->entry_count;
    return count < KEPT_ENTRIES ? count : KEPT_ENTRIES;
}

/* The versions of one series, or with 0 of all, merged. free() the items. */
struct kept_versions kept_index_versions(const struct kept_index *index, uint64_t series);

/* The slot of the entry that holds that version, or -1. */
int kept_entry_find(const struct kept_entry *entry, const struct kept_version *version);
