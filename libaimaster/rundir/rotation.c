#include "rundir/rotation.h"

#include <stdio.h>

#include "base/disk.h"

#define ALWAYS_KEPT_SIZE (384 * 1024)

static void append_totals(struct event_log *events)
{
    const struct job *job = events->config->job;
    json_t *event = json_pack(
        "{si sI so sI ss ss ss so so so}", "format", EVENT_FORMAT, "number",
        lines_integer(++events->goodput.number), "time", report_time(job->wall_ms), "time_ms",
        lines_integer(job->wall_ms), "event", "warning", "severity", "warning", "text",
        "warning: earlier events are left out of this file, to keep room on the disk; the latest "
        "of them are in events.jsonl" LINES_OLDER,
        "run_dir", report_name(events->config->run_dir->path), "job_id",
        report_name(job->id ? job->id : ""), "totals", goodput_totals(&events->goodput));
    lines_append(&events->file, event);
    json_decref(event);
}

/* Messages stay out of a file that has reached its share of the disk. Incidents and restarts may
 * use half as much again, so that messages alone never cause a rotation. */
void rotation_tick(struct rotation *rotation, struct event_log *events)
{
    const char *run_dir = events->config->run_dir->path;
    uint64_t size = events->file.size - rotation->first_line_size;
    if (size <= ALWAYS_KEPT_SIZE ||
        size / 3 * 2 <= disk_quota(run_dir, DISK_SHARE_RECORDS, size).size) {
        return;
    }
    char *path = alloc_printf("%s/events.jsonl", run_dir);
    char *older = alloc_printf("%s" LINES_OLDER, path);
    if (rename(path, older) == 0) {
        lines_reopen(&events->file, path);
        append_totals(events);
        rotation->first_line_size = events->file.size;
    }
    free(older);
    free(path);
}
