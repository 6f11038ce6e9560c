#include "rundir/archive.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/disk.h"
#include "rundir/report_entries.h"

/* Memory keeps this many incidents. Older ones are archived in batches of the same size. */
#define INCIDENTS_AT_HAND 16
#define ALWAYS_KEPT_SIZE (512 * 1024)

/* The header of each incident's journal row and report entry. The entry's size includes its NUL. */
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
static void open_file(struct archive_file *file, const char *run_dir)
{
    char *path = alloc_printf("%s/.incidents-XXXXXX", run_dir);
    file->fd = mkostemp(path, O_CLOEXEC);
    file->open = file->fd >= 0;
    if (file->open) {
        unlink(path);
    }
    free(path);
}

static void close_file(const struct archive_file *file)
{
    if (file->open) {
        close(file->fd);
    }
}

/* Stops at the incident that takes the file past `limit` bytes. Returns false if it cannot write.
 */
static bool move_incidents(struct archive_file *file, off_t limit, struct job *job)
{
    char *records;
    size_t size;
    FILE *out = open_memstream(&records, &size);
    size_t count = 0;
    do {
        put_record(out, &job->incidents.items[count++]);
    } while (count < job->incidents.count - INCIDENTS_AT_HAND && file->size + ftello(out) < limit);
    fclose(out);
    /* NFS may not report a full disk before the sync. */
    bool written =
        pwrite(file->fd, records, size, file->size) == (ssize_t)size && fdatasync(file->fd) == 0;
    if (written) {
        file->size += (off_t)size;
        file->count += count;
        job_forget_incidents(job, count);
    }
    free(records);
    return written;
}

void archive_take(struct archive *archive, const char *run_dir, struct job *job)
{
    if (job->incidents.count < 2 * INCIDENTS_AT_HAND) {
        return;
    }
    uint64_t used = (uint64_t)(archive->older.size + archive->newer.size);
    uint64_t quota = disk_quota(run_dir, DISK_SHARE_RECORDS, used).size;
    off_t half = (off_t)(MAX(quota, ALWAYS_KEPT_SIZE) / 2);
    do {
        if (archive->newer.size >= half) {
            close_file(&archive->older);
            *archive = (struct archive){.older = archive->newer};
        }
        if (!archive->newer.open) {
            open_file(&archive->newer, run_dir);
        }
    } while (move_incidents(&archive->newer, half, job) &&
             job->incidents.count > INCIDENTS_AT_HAND);
}

void archive_close(struct archive *archive)
{
    close_file(&archive->older);
    close_file(&archive->newer);
}

size_t archive_left_out(const struct archive *archive, const struct job *job)
{
    return job->incidents_forgotten - archive->older.count - archive->newer.count;
}

static bool read_on(const struct archive_file *file, off_t *offset, void *into, size_t size)
{
    bool whole = pread(file->fd, into, size, *offset) == (ssize_t)size;
    *offset += (off_t)size;
    return whole;
}

static bool visit_file(const struct archive_file *file, size_t index, archive_visitor *visit,
                       void *data)
{
    bool well = true;
    for (off_t offset = 0; well && offset < file->size; index++) {
        struct sizes sizes;
        well = read_on(file, &offset, &sizes, sizeof sizes);
        uint8_t *record = well ? alloc(sizes.row + sizes.entry) : NULL;
        well = well && read_on(file, &offset, record, sizes.row + sizes.entry) &&
               visit(data, index, (struct bytes){record, sizes.row}, (char *)record + sizes.row);
        free(record);
    }
    return well;
}

bool archive_each(const struct archive *archive, const struct job *job, archive_visitor *visit,
                  void *data)
{
    size_t first = archive_left_out(archive, job);
    return visit_file(&archive->older, first, visit, data) &&
           visit_file(&archive->newer, first + archive->older.count, visit, data);
}
