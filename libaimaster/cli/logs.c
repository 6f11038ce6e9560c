/* `aimaster logs`: instances' output, from the run directory. */
#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <time.h>

#include "cli/commands.h"
#include "coordinator/report.h"
#include "coordinator/run_dir.h"

#define FOLLOW_NS 200000000

struct log {
    char *name;
    off_t shown;
};

struct reader {
    const struct options *options;
    const char *directory;
    ARRAY(struct log) logs;
    const char *last; /* the name of the one that was shown last */
    bool mid_line;
};

/* INSTANCE.ATTEMPT.log */
static bool is_wanted(const struct options *options, const char *name)
{
    size_t length = strcspn(name, ".");
    char *end = NULL;
    long attempt = length > 0 && name[length] ? strtol(name + length + 1, &end, 10) : -1;
    const char *instance = options->operands.items[0];
    return end && strcmp(end, ".log") == 0 &&
           (options->attempt < 0 || attempt == options->attempt) &&
           (!instance || (strlen(instance) == length && strncasecmp(instance, name, length) == 0));
}

static void show_news(struct reader *reader, struct log *log)
{
    /* One instance's output is given byte for byte, to be piped on. */
    bool raw = reader->options->operands.count > 0;
    char *path = alloc_printf("%s/%s", reader->directory, log->name);
    FILE *file = fopen(path, "re");
    if (!file) {
        complain(0, alloc_printf("cannot read %s: %s", path, strerror(errno)));
    }
    char bytes[64 * 1024];
    for (size_t size; file && fseeko(file, log->shown, SEEK_SET) == 0 &&
                      (size = fread(bytes, 1, sizeof bytes, file)) > 0;
         log->shown += (off_t)size) {
        if (reader->last != log->name && (!raw || reader->logs.count > 1)) {
            fflush(stdout);
            fprintf(raw ? stderr : stdout, "%s==> %s <==\n", reader->mid_line ? "\n" : "",
                    log->name);
        }
        fwrite(bytes, 1, size, stdout);
        reader->last = log->name;
        reader->mid_line = bytes[size - 1] != '\n';
    }
    if (file) {
        fclose(file);
    }
    free(path);
}

static void show_all(struct reader *reader)
{
    struct dirent **entries = NULL;
    int count = scandir(reader->directory, &entries, NULL, versionsort);
    for (int i = 0; i < count; i++) {
        bool wanted = is_wanted(reader->options, entries[i]->d_name);
        ARRAY_EACH (log, reader->logs) {
            wanted = wanted && strcmp(log->name, entries[i]->d_name) != 0;
        }
        if (wanted) {
            ARRAY_PUSH(reader->logs, (struct log){.name = alloc_copy(entries[i]->d_name)});
        }
        free(entries[i]);
    }
    free(entries);
    ARRAY_EACH (log, reader->logs) {
        show_news(reader, log);
    }
    fflush(stdout);
}

static int show(const struct options *options, const char *run_dir, const char *directory)
{
    struct reader reader = {.options = options, .directory = directory};
    for (bool live = options->follow; show_all(&reader), live;) {
        live = run_dir_has_coordinator(run_dir);
        nanosleep(&(struct timespec){.tv_nsec = FOLLOW_NS}, NULL);
    }
    ARRAY_EACH (log, reader.logs) {
        free(log->name);
    }
    free(reader.logs.items);
    if (reader.logs.count > 0) {
        return 0;
    }
    const char *instance = options->operands.items[0];
    return complain(1, alloc_printf("%s holds no log%s%s%s", directory, instance ? " of " : "",
                                    instance ? instance : "",
                                    options->attempt >= 0 ? " for that attempt" : ""));
}

int logs_command(struct options *options)
{
    bool live;
    char *error;
    json_t *report = client_fetch_report(options, &live, &error);
    if (!report) {
        return complain(options->coordinator ? 1 : EXIT_USAGE, error);
    }
    /* The directory may have been moved since the report was written. */
    const char *run_dir = options->coordinator ? report_field(report, "run_dir") : options->run_dir;
    const char *logs = report_field(report, "logs");
    char *usual = alloc_printf("%s/logs", report_field(report, "run_dir"));
    char *directory =
        strcmp(logs, usual) == 0 ? alloc_printf("%s/logs", run_dir) : alloc_copy(logs);
    int status = *logs ? show(options, run_dir, directory)
                       : complain(1, alloc_copy("this job has no logs: only instances that "
                                                "`aimaster run` starts do"));
    free(directory);
    free(usual);
    json_decref(report);
    return status;
}
