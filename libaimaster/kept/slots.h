/* The store's memory: the memfds behind the entries of the index. */
#pragma once

#include "base/proc.h"
#include "kept/versions.h"

/* What only the store knows of an entry. */
struct kept_holding {
    struct kept_entry *entry; /* NULL if it is free */
    int fds[KEPT_SLOTS];
    uint64_t capacity;
    struct process opener; /* its pid is 0 until it is opened in this generation */
    uint32_t image;
    struct kept_version resumed; /* that it should resume from; all zeros for none */
    struct kept_version on_disk; /* the last one that it has resumed from a file */
    bool loaded;                 /* all its snapshots came from files */
};

struct kept_slots {
    struct kept_index *index;
    struct kept_holding holdings[KEPT_ENTRIES];
};

/* Visits the holdings of one series, or with 0 of all. */
#define HOLDINGS_EACH(holding, slots, of_series)                                                   \
    for (struct kept_holding * (holding) = (slots)->holdings;                                      \
         (holding) < (slots)->holdings + kept_entry_count((slots)->index); (holding)++)            \
        if ((holding)->entry && ((of_series) == 0 || (holding)->entry->series == (of_series)))

struct kept_holding *slots_find(struct kept_slots *slots, uint64_t series, uint32_t rank);

/* Finds the entry, or adds it. NULL, with errno, if there is no room for another. */
struct kept_holding *slots_open(struct kept_slots *slots, uint64_t series, uint32_t rank,
                                uint32_t world_size);

/* Gives each slot of the entry room for `size` bytes. `peers` other entries will need as much.
 * Returns NULL, or a new string that says with numbers why it does not fit. */
char *slots_reserve(struct kept_holding *holding, uint64_t size, size_t peers);

/* Empties each slot but `spared`, which may be -1, and gives their memory back. */
void slots_release(struct kept_holding *holding, int spared);

void slots_remove(struct kept_holding *holding);
