/* `aimaster status`: the report, for a person or for a program. */
#include <string.h>

#include "cli/commands.h"
#include "coordinator/report.h"

#define ROWS_SHOWN 40
#define INCIDENTS_SHOWN 10
#define MESSAGES_SHOWN 5

static long long number_of(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static void print_instance(const json_t *instance, const json_t *ranks, size_t *next_rank)
{
    const char *name = report_field(instance, "name");
    printf("%-16s %-10s %8lld  ", name, report_field(instance, "state"),
           number_of(instance, "restarts"));
    const char *separator = "";
    for (const json_t *rank; (rank = json_array_get(ranks, *next_rank)) &&
                             strcmp(report_field(rank, "instance"), name) == 0;
         ++*next_rank) {
        printf("%srank %lld at step %lld%s", separator, number_of(rank, "rank"),
               number_of(rank, "step"), json_object_get(rank, "straggler") ? " (straggler)" : "");
        separator = ", ";
    }
    puts(*separator ? "" : "-");
}

static void print_instances(const json_t *report)
{
    const json_t *instances = json_object_get(report, "instances");
    size_t count = json_array_size(instances);
    size_t next_rank = 0;
    if (count > 0) {
        printf("\n%-16s %-10s %8s  %s\n", "INSTANCE", "STATE", "RESTARTS", "PROGRESS");
    }
    for (size_t i = 0; i < count && i < ROWS_SHOWN; i++) {
        print_instance(json_array_get(instances, i), json_object_get(report, "ranks"), &next_rank);
    }
    if (count > ROWS_SHOWN) {
        printf("and %zu more, which --json shows\n", count - ROWS_SHOWN);
    }
}

static size_t first_shown(const json_t *array, size_t most, const char *title)
{
    size_t count = json_array_size(array);
    if (count > most) {
        printf("\n%s (the last %zu of %zu):\n", title, most, count);
    } else if (count > 0) {
        printf("\n%s:\n", title);
    }
    return count > most ? count - most : 0;
}

static void print_history(const json_t *report)
{
    const json_t *incidents = json_object_get(report, "incidents");
    for (size_t i = first_shown(incidents, INCIDENTS_SHOWN, "Incidents");
         i < json_array_size(incidents); i++) {
        const json_t *incident = json_array_get(incidents, i);
        printf("%3zu. %s %s: %s\n", i + 1, report_field(incident, "time"),
               report_field(incident, "kind"), report_field(incident, "summary"));
        if (*report_field(incident, "location")) {
            printf("     at %s\n", report_field(incident, "location"));
        }
        printf("     %s\n", report_field(incident, "outcome"));
    }
    const json_t *messages = json_object_get(report, "messages");
    for (size_t i = first_shown(messages, MESSAGES_SHOWN, "Messages");
         i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i);
        const char *instance = report_field(message, "instance");
        printf("     %s %s%s%s\n", report_field(message, "time"), instance, *instance ? ": " : "",
               report_field(message, "text"));
    }
}

int status_command(struct options *options)
{
    bool live;
    char *error;
    json_t *report = client_fetch_report(options, &live, &error);
    if (!report) {
        return complain(options->coordinator ? 1 : EXIT_USAGE, error);
    }
    if (options->json) {
        json_dumpf(report, stdout, REPORT_STYLE);
        putchar('\n');
    } else {
        printf("Status: %s\nJob restarts: %lld\nRun directory: %s\n",
               report_field(report, "status"), number_of(report, "job_restarts"),
               report_field(report, "run_dir"));
        if (*report_field(report, "reason")) {
            printf("Reason: %s\n", report_field(report, "reason"));
        }
        print_instances(report);
        print_history(report);
    }
    if (!live && !report_is_final(report)) {
        fflush(stdout);
        complain(0, alloc_copy("this job has no live coordinator, so that is its last known state; "
                               "running it again in the same --run-dir resumes it"));
    }
    json_decref(report);
    return 0;
}
