#include "rundir/retention.h"

#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/disk.h"

#define ALWAYS_KEPT_SIZE (512 * 1024)
#define ARRIVAL_MS 2000 /* an incident's log comes from its agent, a little later */

/* The directory comes last, to be removed once it is empty. */
static const char *const names[] = {"log.txt", "stacks.txt", ""};

static uint64_t usage_of(const char *run_dir, size_t incident, bool removes)
{
    uint64_t size = 0;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        char *path = alloc_printf("%s/incidents/%zu/%s", run_dir, incident, names[i]);
        size += disk_usage(path);
        if (removes) {
            (void)remove(path);
        }
        free(path);
    }
    return size;
}

static void leave_note(const char *run_dir, size_t last_removed)
{
    char *path = alloc_printf("%s/incidents/left-out.txt", run_dir);
    FILE *note = fopen(path, "we");
    if (note) {
        fprintf(note, "The files of incidents 2 to %zu are left out, to keep room on the disk.\n",
                last_removed);
        fclose(note);
    }
    free(path);
}

void retention_apply(struct retention *retention, const char *run_dir, size_t incidents)
{
    if (retention->counted >= incidents) {
        return;
    }
    while (retention->counted < incidents) {
        retention->used += usage_of(run_dir, ++retention->counted, false);
    }
    uint64_t quota = disk_quota(run_dir, DISK_SHARE_RECORDS, retention->used).size;
    size_t before = retention->removed;
    while (retention->used > MAX(quota, ALWAYS_KEPT_SIZE) &&
           retention->removed + 2 < retention->counted) {
        uint64_t freed = usage_of(run_dir, ++retention->removed + 1, true);
        retention->used -= MIN(retention->used, freed);
    }
    if (retention->removed > before) {
        leave_note(run_dir, retention->removed + 1);
    }
}

void retention_tick(struct retention *retention, const char *run_dir, size_t incidents,
                    uint64_t now_ms)
{
    if (now_ms >= retention->due_ms) {
        retention_apply(retention, run_dir, retention->known);
        retention->known = incidents;
        retention->due_ms = now_ms + ARRIVAL_MS;
    }
}
