#include "service/progress.h"

#include <string.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/log_file.h"
#include "rundir/report_format.h"
#include "rundir/run_dir.h"
#include "service/dlc.h"
#include "service/launch.h"
#include "service/scripts.h"

json_t *job_record_read_report(const char *dir)
{
    char *error = NULL;
    json_t *report = run_dir_read_report(dir, &error);
    free(error);
    return report;
}

void job_record_stop(struct job_record *record, const char *code, const char *reason)
{
    if (record->phase == JOB_RECORD_WAITING) {
        job_record_end(record, "Stopped", code, reason, time(NULL));
    } else if (!job_record_has_status(record, "Stopping")) {
        job_record_set_status(record, "Stopping", code, reason);
    }
}

/* Ends the job as Stopped, with the reason that it was given when it began Stopping. */
static void end_stopped(struct job_record *record, time_t time)
{
    json_t *before = json_copy(record->job);
    job_record_end(record, "Stopped", dlc_text(before, "ReasonCode"),
                   dlc_text(before, "ReasonMessage"), time);
    json_decref(before);
}

bool job_record_prepare(struct job_record *record, const char *dir, const char *program)
{
    if (job_record_has_status(record, "Stopping")) {
        if (launch_cancel(dir)) {
            end_stopped(record, time(NULL));
        }
        return false;
    }
    if (json_object_get(record->job, "GmtRunningTime")) {
        job_record_end(record, "Failed", "JobLost", "its lock file was removed", time(NULL));
        return false;
    }
    int error = scripts_write(record, dir, program);
    if (error) {
        char *message = alloc_printf("cannot write to %s: %s", dir, strerror(error));
        job_record_set_status(record, "Creating", "DiskTrouble", message);
        free(message);
    }
    return !error;
}

static void copy_from_report(struct job_record *record, const json_t *report)
{
    time_t started = dlc_parse_time(dlc_text(report, "started"));
    if (!json_object_get(record->job, "GmtRunningTime")) {
        job_record_set(record, "GmtRunningTime", dlc_time(started));
    }
    job_record_set(record, "RestartTimes",
                   json_sprintf("%lld/%lld", dlc_integer(report, "job_restarts"),
                                dlc_integer(record->plan, "max_restarts")));
}

static void check_time_limit(struct job_record *record)
{
    json_int_t minutes = dlc_integer(record->job, "JobMaxRunningTimeMinutes");
    time_t started = dlc_parse_time(dlc_text(record->job, "GmtRunningTime"));
    if (minutes > 0 && (time(NULL) - started) / 60 >= minutes) {
        job_record_stop(record, "JobTimeout", "it has run for its JobMaxRunningTimeMinutes");
    }
}

bool job_record_follow(struct job_record *record, const char *dir)
{
    char *console = alloc_printf("%s/" LAUNCH_CONSOLE, dir);
    log_file_bound(console);
    free(console);
    json_t *report = job_record_read_report(dir);
    bool final = report && report_is_final(report);
    if (report && !final) {
        copy_from_report(record, report);
        check_time_limit(record);
        if (!job_record_has_status(record, "Stopping")) {
            job_record_set_status(record, dlc_text(report, "status"), "", "");
        }
    }
    json_decref(report);
    return final;
}

/* The reason, and under it where in the user's code the fault was. */
static char *diagnosis_of(const json_t *report)
{
    const json_t *incidents = json_object_get(report, "incidents");
    const json_t *last = json_array_get(incidents, json_array_size(incidents) - 1);
    last = strcmp(dlc_text(last, "action"), "fail_job") == 0 ? last : NULL;
    const char *location = dlc_text(last, "location");
    const char *details = dlc_text(last, "details");
    return alloc_printf("%s%s%s%s%s", dlc_text(report, "reason"), *location ? "\n" : "", location,
                        *details ? "\n" : "", details);
}

/* When the report was last written, which may be long ago if the service was not running. */
static time_t last_written(const char *dir)
{
    char *path = alloc_printf("%s/report.json", dir);
    struct stat file;
    time_t when = stat(path, &file) == 0 ? file.st_mtime : time(NULL);
    free(path);
    return when;
}

void job_record_conclude(struct job_record *record, const char *dir, const char *loss)
{
    json_t *report = job_record_read_report(dir);
    bool final = report && report_is_final(report);
    const char *status = final ? dlc_text(report, "status") : "";
    time_t ended = final ? last_written(dir) : time(NULL);
    if (report) {
        copy_from_report(record, report);
    }
    /* scancel signals the pods itself, so `aimaster run` may report the first one's death as a
     * failure. */
    if (job_record_has_status(record, "Stopping") && strcmp(status, "Succeeded") != 0) {
        end_stopped(record, ended);
    } else if (final) {
        char *code = alloc_printf("Job%s", status);
        char *message = diagnosis_of(report);
        job_record_end(record, status, code, message, ended);
        free(code);
        free(message);
    } else {
        char *output = launch_last_errors(dir);
        char *message = alloc_printf("%s%s%s", loss, *output ? "; its last words: " : "", output);
        bool ran = json_object_get(record->job, "GmtRunningTime") != NULL;
        job_record_end(record, "Failed", ran ? "JobLost" : "JobNotStarted", message, ended);
        free(output);
        free(message);
    }
    json_decref(report);
}
