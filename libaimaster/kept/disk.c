#include "kept/disk.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "kept/directory.h"
#include "kept/file.h"

/* Peers on other nodes may be one snapshot behind, so they may lack a node's newest version. */
#define SPREAD_VERSIONS 2

static char *load_file(struct kept_slots *slots, const char *path, kept_warning *warn, void *data)
{
    struct kept_file file;
    const char *damage = kept_file_open(&file, path);
    char *error = NULL;
    if (file.is_newer) {
        error =
            alloc_printf("a newer release wrote %s, in a format that this one does not know", path);
    } else if (!damage) {
        struct kept_holding *holding =
            slots_open(slots, file.version.series, file.rank, file.version.world_size);
        error = holding ? slots_reserve(holding, file.size, 0) : alloc_copy(strerror(errno));
        damage = error ? NULL : kept_file_read(&file, holding);
    }
    kept_file_close(&file);
    if (damage && !error) {
        warn(data, alloc_printf("the snapshot %s is left out: %s", path, damage));
    }
    return error;
}

char *disk_load(struct kept_slots *slots, const char *directory, kept_warning *warn, void *data)
{
    struct kept_paths paths = directory_snapshots(directory);
    char *error = NULL;
    for (size_t i = 0; !error && i < paths.count; i++) {
        error = load_file(slots, paths.items[i], warn, data);
    }
    directory_free_paths(&paths);
    return error;
}

static char *path_of(const char *directory, const struct kept_version *version, uint32_t rank)
{
    return alloc_printf("%s/%016" PRIx64 ".rank%" PRIu32 ".%" PRIu64 ".step%" PRIu64
                        "%s" KEPT_FILE_SUFFIX,
                        directory, version->series, rank, version->generation,
                        kept_step(version->mark), kept_is_final(version->mark) ? ".final" : "");
}

/* Leaves the newest versions that all of this node's ranks have. */
static void choose_to_save(struct kept_slots *slots, struct kept_versions *versions)
{
    size_t count = 0;
    ARRAY_EACH (version, *versions) {
        uint32_t here = 0;
        HOLDINGS_EACH (holding, slots, version->series) {
            here++;
        }
        size_t most = here < version->world_size ? SPREAD_VERSIONS : 1;
        bool has_enough = count >= most && versions->items[count - most].series == version->series;
        if (version->ranks == here && !has_enough) {
            versions->items[count++] = *version;
        }
    }
    versions->count = count;
}

static bool contains(const struct kept_paths *paths, const char *path, size_t length)
{
    ARRAY_EACH (other, *paths) {
        if (strncmp(*other, path, length) == 0) {
            return true;
        }
    }
    return false;
}

/* A file is replaced if `wanted` has others of its series. */
static void remove_replaced(const char *directory, const struct kept_paths *wanted)
{
    size_t series_end = strlen(directory) + strlen("/0123456789abcdef.");
    struct kept_paths paths = directory_snapshots(directory);
    ARRAY_EACH (path, paths) {
        if (contains(wanted, *path, series_end) && !contains(wanted, *path, strlen(*path) + 1)) {
            unlink(*path);
        }
    }
    directory_free_paths(&paths);
}

static void save_version(struct kept_slots *slots, const char *directory,
                         const struct kept_version *version, struct kept_paths *wanted,
                         struct kept_saved *saved)
{
    HOLDINGS_EACH (holding, slots, version->series) {
        int slot = kept_entry_find(holding->entry, version);
        char *path = path_of(directory, version, holding->entry->rank);
        if (!saved->error) {
            saved->error = slot < 0 ? ENODATA : kept_file_write(path, holding, slot);
            saved->size += saved->error ? 0 : holding->entry->slots[slot].size;
            saved->files++;
        }
        ARRAY_PUSH(*wanted, path);
        /* Another node may fail to write its part, and the last version on disk is then the only
         * whole one. */
        if (holding->on_disk.mark && version->ranks < version->world_size) {
            ARRAY_PUSH(*wanted, path_of(directory, &holding->on_disk, holding->entry->rank));
        }
    }
}

struct kept_saved disk_save(struct kept_slots *slots, const char *directory)
{
    struct kept_versions versions = kept_index_versions(slots->index, 0);
    choose_to_save(slots, &versions);
    struct kept_saved saved = {0};
    struct kept_paths wanted = {0};
    const struct kept_version *newest = NULL;
    ARRAY_EACH (version, versions) {
        save_version(slots, directory, version, &wanted, &saved);
        if (!newest || (kept_is_final(newest->mark) && !kept_is_final(version->mark))) {
            newest = version;
            saved.step = kept_step(version->mark);
        }
    }
    saved.error = saved.error || !saved.files ? saved.error : directory_sync(directory);
    if (!saved.error) {
        remove_replaced(directory, &wanted);
    }
    directory_free_paths(&wanted);
    free(versions.items);
    return saved;
}
