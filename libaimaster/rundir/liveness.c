#include "rundir/liveness.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/self.h"
#include "rundir/report_format.h"

#define TOUCH_MISSED_MS (3 * RUN_DIR_TOUCH_MS)

/* Opening the file makes NFS ask the server, where stat() would answer from its cache. */
static uint64_t changed_ns(const char *path, const char *name)
{
    char *file_path = alloc_printf("%s/%s", path, name);
    int fd = open(file_path, O_RDONLY | O_CLOEXEC);
    free(file_path);
    struct stat file = {0};
    if (fd >= 0) {
        fstat(fd, &file);
        close(fd);
    }
    return (uint64_t)file.st_mtim.tv_sec * 1000000000 + (uint64_t)file.st_mtim.tv_nsec;
}

static uint64_t last_changes(const char *path)
{
    return changed_ns(path, RUN_DIR_LOCK) + changed_ns(path, "report.json");
}

/* Waits for a change, since the two hosts' clocks may differ by any amount. */
static bool has_heartbeat(const char *path)
{
    uint64_t before = last_changes(path);
    for (int waited_ms = 0; waited_ms < TOUCH_MISSED_MS; waited_ms += TICK_MS) {
        poll(NULL, 0, TICK_MS);
        if (last_changes(path) != before) {
            return true;
        }
    }
    return false;
}

bool run_dir_coordinator_lives(const char *path, const json_t *report)
{
    enum lock_state lock = run_dir_lock_state(path, USER_COORDINATOR);
    bool here = strcmp(report_field(report, "node"), self_node()) == 0;
    return lock == LOCK_HELD || ((lock == LOCK_UNSUPPORTED || !here) && has_heartbeat(path));
}

/* Ranks under preload only, and nodes with directories of their own, hold no lock here. */
static bool may_train_elsewhere(const json_t *report)
{
    return !*report_field(report, "logs") || json_array_size(json_object_get(report, "nodes")) > 1;
}

static void mark_entries_lost(json_t *entries)
{
    static const char *const ended[] = {"Succeeded", "Failed", "Stopped", "Missing", "Retired"};
    for (size_t i = 0; i < json_array_size(entries); i++) {
        json_t *entry = json_array_get(entries, i);
        bool has_ended = false;
        for (size_t k = 0; k < COUNT_OF(ended); k++) {
            has_ended |= strcmp(report_field(entry, "state"), ended[k]) == 0;
        }
        if (!has_ended) {
            json_object_set_new(entry, "state", json_string(REPORT_LOST));
        }
    }
}

static void mark_lost(json_t *report)
{
    json_object_set(report, "last_status", json_object_get(report, "status"));
    json_object_set_new(report, "status", json_string(REPORT_LOST));
    json_object_set_new(
        report, "reason",
        json_string(may_train_elsewhere(report)
                        ? "its coordinator is gone and recorded no end; ranks that do not use "
                          "this run directory may still run, unsupervised"
                        : "its processes are gone and recorded no end"));
    mark_entries_lost(json_object_get(report, "nodes"));
    mark_entries_lost(json_object_get(report, "instances"));
    mark_entries_lost(json_object_get(report, "ranks"));
}

/* Check the lock first: a job that ends writes its report before it releases the lock. */
json_t *run_dir_read_last_report(const char *path, char **error)
{
    bool has_agent = run_dir_lock_state(path, USER_AGENT) == LOCK_HELD;
    json_t *report = run_dir_read_report(path, error);
    if (report && !has_agent && !report_is_final(report)) {
        mark_lost(report);
    }
    return report;
}
