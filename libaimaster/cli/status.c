/* `aimaster status`: the report, for a person or for a program. */
#include "cli/status.h"

#include "rundir/report_format.h"

int status_command(struct options *options)
{
    bool live;
    char *error;
    json_t *report = client_fetch_report(options, &live, &error);
    if (!report) {
        return complain(options->coordinator ? 1 : EXIT_USAGE, error);
    }
    if (options->watch) {
        return status_watch(options, report, live);
    }
    if (options->json) {
        json_dumpf(report, stdout, REPORT_STYLE);
        putchar('\n');
    } else {
        status_print(report, stdout);
    }
    fflush(stdout);
    if (status_is_lost(report)) {
        complain(0, alloc_copy("this job has no live coordinator; running it again in the same "
                               "--run-dir resumes it"));
    } else if (!live && !report_is_final(report)) {
        complain(0, alloc_copy("this job has an agent but no live coordinator, so that is its last "
                               "known state"));
    }
    json_decref(report);
    return 0;
}
