#include "coordinator/archive.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "coordinator/report.h"

/* Memory keeps this many, and the others leave in batches of as many. */
#define INCIDENTS_AT_HAND 16

/* What comes before each incident's row and entry. The entry has its terminator. */
struct sizes {
    size_t row;
    size_t entry;
};

static void put_record(FILE *out, const struct incident *incident)
{
    struct bytes row = snapshot_of_incident(incident);
    char *entry = report_incident_text(incident);
    struct sizes sizes = {row.size, strlen(entry) + 1};
    fwrite(&sizes, sizeof sizes, 1, out);
    fwrite(row.data, 1, sizes.row, out);
    fwrite(entry, 1, sizes.entry, out);
    free(entry);
    free(row.data);
}

/* Not with O_TMPFILE, which NFS lacks, and not in /tmp, which may be memory. */
static void make_file(struct archive *archive, const char *run_dir)
{
    char *path = alloc_printf("%s/.incidents-XXXXXX", run_dir);
    archive->fd = mkostemp(path, O_CLOEXEC);
    archive->open = archive->fd >= 0;
    if (archive->open) {
        unlink(path);
    }
    free(path);
}

void archive_take(struct archive *archive, const char *run_dir, struct job *job)
{
    if (job->incidents.count < 2 * INCIDENTS_AT_HAND) {
        return;
    }
    if (!archive->open) {
        make_file(archive, run_dir);
    }
    size_t count = job->incidents.count - INCIDENTS_AT_HAND;
    char *records;
    size_t size;
    FILE *out = open_memstream(&records, &size);
    for (size_t i = 0; i < count; i++) {
        put_record(out, &job->incidents.items[i]);
    }
    fclose(out);
    /* NFS may not tell of a full disk before the sync. */
    if (pwrite(archive->fd, records, size, archive->size) == (ssize_t)size &&
        fdatasync(archive->fd) == 0) {
        archive->size += (off_t)size;
        job_forget_incidents(job, count);
    }
    free(records);
}

void archive_close(struct archive *archive)
{
    if (archive->open) {
        close(archive->fd);
    }
}

static bool read_on(const struct archive *archive, off_t *offset, void *into, size_t size)
{
    bool whole = pread(archive->fd, into, size, *offset) == (ssize_t)size;
    *offset += (off_t)size;
    return whole;
}

bool archive_each(const struct archive *archive, archive_visitor *visit, void *data)
{
    bool well = true;
    off_t offset = 0;
    for (size_t index = 0; well && offset < archive->size; index++) {
        struct sizes sizes;
        well = read_on(archive, &offset, &sizes, sizeof sizes);
        uint8_t *record = well ? alloc(sizes.row + sizes.entry) : NULL;
        well = well && read_on(archive, &offset, record, sizes.row + sizes.entry) &&
               visit(data, index, (struct bytes){record, sizes.row}, (char *)record + sizes.row);
        free(record);
    }
    return well;
}
