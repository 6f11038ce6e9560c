#include "kept/file.h"

#include <assert.h>
#include <endian.h>
#include <errno.h>
#include <sodium.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "kept/directory.h"

#define MAGIC "AIMSTATE"

/* Numbers are little-endian. */
struct kept_header {
    char magic[8];
    uint64_t format, series, generation, step, final, rank, world_size, size;
    unsigned char checksum[KEPT_CHECKSUM_SIZE];        /* of the bytes that follow the header */
    unsigned char header_checksum[KEPT_CHECKSUM_SIZE]; /* of the fields above */
};
static_assert(sizeof(struct kept_header) == 136, "stored files have this layout");

static void take_checksum(unsigned char out[KEPT_CHECKSUM_SIZE], const void *bytes, size_t size)
{
    crypto_generichash_blake2b(out, KEPT_CHECKSUM_SIZE, bytes, size, NULL, 0);
}

static bool has_checksum(const unsigned char *expected, const void *bytes, size_t size)
{
    unsigned char checksum[KEPT_CHECKSUM_SIZE];
    take_checksum(checksum, bytes, size);
    return memcmp(checksum, expected, sizeof checksum) == 0;
}

const char *kept_file_open(struct kept_file *file, const char *path)
{
    *file = (struct kept_file){.stream = fopen(path, "rbe")};
    struct kept_header header;
    struct stat status;
    if (!file->stream || fstat(fileno(file->stream), &status) != 0) {
        return strerror(errno);
    }
    if (fread(&header, sizeof header, 1, file->stream) != 1 ||
        memcmp(header.magic, MAGIC, sizeof header.magic) != 0 ||
        !has_checksum(header.header_checksum, &header,
                      offsetof(struct kept_header, header_checksum))) {
        return "its header is damaged";
    }
    file->is_newer = le64toh(header.format) > KEPT_FILE_FORMAT;
    file->version =
        (struct kept_version){.series = le64toh(header.series),
                              .generation = le64toh(header.generation),
                              .mark = kept_mark(le64toh(header.step), header.final != 0),
                              .world_size = (uint32_t)le64toh(header.world_size)};
    file->rank = (uint32_t)le64toh(header.rank);
    file->size = le64toh(header.size);
    memcpy(file->checksum, header.checksum, sizeof file->checksum);
    return file->size > 0 && file->size == (uint64_t)status.st_size - sizeof header
               ? NULL
               : "its size is not the one that was written";
}

const char *kept_file_read(struct kept_file *file, struct kept_holding *holding)
{
    struct kept_slot loaded = {file->version.mark, file->version.generation, file->size};
    struct kept_slot *slots = holding->entry->slots;
    size_t oldest = 0;
    for (size_t k = 1; k < KEPT_SLOTS; k++) {
        oldest = kept_slot_is_older(&slots[k], &slots[oldest]) ? k : oldest;
    }
    /* A copy of a file under another name must not count as a second rank. */
    if (kept_slot_is_older(&loaded, &slots[oldest]) ||
        kept_entry_find(holding->entry, &file->version) >= 0) {
        return NULL;
    }
    void *bytes = mmap(NULL, file->size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE,
                       holding->fds[oldest], 0);
    if (bytes == MAP_FAILED) {
        return strerror(errno);
    }
    bool whole = fread(bytes, file->size, 1, file->stream) == 1 &&
                 has_checksum(file->checksum, bytes, file->size);
    munmap(bytes, file->size);
    slots[oldest] = whole ? loaded : (struct kept_slot){0};
    holding->loaded = true;
    return whole ? NULL : "its checksum is wrong";
}

void kept_file_close(struct kept_file *file)
{
    if (file->stream) {
        fclose(file->stream);
    }
}

int kept_file_write(const char *path, const struct kept_holding *holding, int slot)
{
    const struct kept_entry *entry = holding->entry;
    uint64_t mark = entry->slots[slot].mark;
    uint64_t size = entry->slots[slot].size;
    if (size > holding->capacity) {
        return EINVAL;
    }
    void *bytes = mmap(NULL, size, PROT_READ, MAP_SHARED | MAP_POPULATE, holding->fds[slot], 0);
    if (bytes == MAP_FAILED) {
        return errno;
    }
    struct kept_header header = {.format = htole64(KEPT_FILE_FORMAT),
                                 .series = htole64(entry->series),
                                 .generation = htole64(entry->slots[slot].generation),
                                 .step = htole64(kept_step(mark)),
                                 .final = htole64(kept_is_final(mark)),
                                 .rank = htole64(entry->rank),
                                 .world_size = htole64(entry->world_size),
                                 .size = htole64(size)};
    memcpy(header.magic, MAGIC, sizeof header.magic);
    take_checksum(header.checksum, bytes, size);
    take_checksum(header.header_checksum, &header, offsetof(struct kept_header, header_checksum));
    /* A rank that outlives its agent for a moment may have taken the slot before it was closed. */
    int error =
        entry->slots[slot].mark == mark
            ? directory_write(path, (struct iovec[]){{&header, sizeof header}, {bytes, size}})
            : ENODATA;
    munmap(bytes, size);
    return error;
}
