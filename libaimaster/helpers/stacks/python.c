#include "helpers/stacks/python.h"

#include <jansson.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/proc/file.h"
#include "helpers/stacks/spy.h"

enum { TRIES = 3, STEADY_PERCENT = 90 };

bool python_runs_in(int32_t pid)
{
    char *maps = proc_contents(NULL, "%d/maps", pid);
    bool found = maps && (strstr(maps, "/libpython3") || strstr(maps, "/bin/python"));
    free(maps);
    return found;
}

static char *copy_member(json_t *object, const char *key)
{
    return alloc_copy(evidence_text(json_string_value(json_object_get(object, key))));
}

/* Before Python 3.11, py-spy cannot get the kernel's thread id without pausing the process. The
 * main thread is then recognized as the oldest, which py-spy lists last. */
static struct evidence_thread *find_thread(struct evidence_process *process, json_t *trace,
                                           bool last)
{
    json_int_t id = json_integer_value(json_object_get(trace, "os_thread_id"));
    ARRAY_EACH (thread, process->threads) {
        if (thread->id == id) {
            return thread;
        }
    }
    /* A forked child may still carry the id that its thread had in the parent. */
    if (last && !process->threads.items[0].python.count) {
        return process->threads.items;
    }
    ARRAY_PUSH(process->threads, (struct evidence_thread){0});
    return &process->threads.items[process->threads.count - 1];
}

static void add_trace(struct evidence_process *process, json_t *trace, bool last)
{
    json_t *frames = json_object_get(trace, "frames");
    if (json_array_size(frames) == 0) {
        return;
    }
    struct evidence_thread *thread = find_thread(process, trace, last);
    thread->holds_gil = json_is_true(json_object_get(trace, "owns_gil"));
    if (json_is_string(json_object_get(trace, "thread_name"))) {
        free(thread->name);
        thread->name = copy_member(trace, "thread_name");
    }
    evidence_stack_free(&thread->python);
    for (size_t i = 0; i < json_array_size(frames); i++) {
        json_t *frame = json_array_get(frames, i);
        ARRAY_PUSH(thread->python, (struct evidence_frame){.function = copy_member(frame, "name"),
                                                           .file = copy_member(frame, "filename"),
                                                           .line = (int32_t)json_integer_value(
                                                               json_object_get(frame, "line"))});
    }
}

static char *describe_failure(const char *output)
{
    if (!*output) {
        return alloc_copy("no Python stacks: py-spy did not answer in time");
    }
    return alloc_printf("no Python stacks: py-spy said: %.*s", (int)strcspn(output, "\n"), output);
}

char *python_take(const char *spy, struct evidence_process *process, uint64_t deadline_ms)
{
    char pid[16];
    snprintf(pid, sizeof pid, "%d", process->pid);
    const char *arguments[] = {spy, "dump", "--nonblocking", "--json", "--full-filenames", "--pid",
                               pid, NULL};
    char *problem = NULL;
    /* py-spy fails if frames change while it reads them, so it gets several tries. */
    for (int tries = 0;
         tries == 0 || (problem && tries < TRIES && clock_monotonic_ms() < deadline_ms); tries++) {
        char *output = spy_run(arguments, 0, deadline_ms);
        json_t *traces = json_loads(output, 0, NULL);
        free(problem);
        problem = json_is_array(traces) ? NULL : describe_failure(output);
        for (size_t i = 0; i < json_array_size(traces); i++) {
            add_trace(process, json_array_get(traces, i), i + 1 == json_array_size(traces));
        }
        json_decref(traces);
        free(output);
    }
    return problem;
}

/* A line of py-spy's raw format: "thread (ID): NAME;outer (file);inner (file) COUNT". */
struct stack_sample {
    const char *frames; /* from the first semicolon */
    unsigned long count;
};

struct stack_samples {
    struct stack_sample *items;
    size_t count;
};

static unsigned long parse_samples(char *output, int32_t thread, struct stack_samples *out)
{
    char wanted[32];
    int length = snprintf(wanted, sizeof wanted, "thread (%d)", thread);
    unsigned long total = 0;
    for (char *rest = output; rest;) {
        char *line = strsep(&rest, "\n");
        char *frames = strchr(line, ';');
        char *count = frames ? strrchr(frames, ' ') : NULL;
        if (count &&
            (strncmp(line, wanted, (size_t)length) == 0 || strstr(line, ": MainThread;"))) {
            ARRAY_PUSH(*out, (struct stack_sample){frames, strtoul(count, NULL, 10)});
            total += out->items[out->count - 1].count;
            count[0] = ';';
            count[1] = '\0';
        }
    }
    return total;
}

/* The length of the longest run of whole frames, from the start of `sample`, that at least `quorum`
 * samples share. */
static size_t shared_length(const struct stack_samples *samples, const struct stack_sample *sample,
                            unsigned long quorum)
{
    size_t shared = 0;
    for (const char *end = sample->frames; (end = strchr(end + 1, ';'));) {
        size_t length = (size_t)(end - sample->frames);
        unsigned long count = 0;
        ARRAY_EACH (other, *samples) {
            count += strncmp(other->frames, sample->frames, length + 1) == 0 ? other->count : 0;
        }
        if (count < quorum) {
            break;
        }
        shared = length;
    }
    return shared;
}

static void parse_frames(char *frames, struct evidence_stack *out)
{
    for (char *frame; (frame = strrchr(frames, ';')); *frame = '\0') {
        char *file = strstr(frame, " (");
        if (file && file[2]) {
            ARRAY_PUSH(*out,
                       (struct evidence_frame){
                           .function = alloc_printf("%.*s", (int)(file - frame - 1), frame + 1),
                           .file = alloc_printf("%.*s", (int)strlen(file) - 3, file + 2)});
        }
    }
}

void python_sample(const char *spy, struct evidence_process *process, uint64_t deadline_ms)
{
    char pid[16];
    snprintf(pid, sizeof pid, "%d", process->pid);
    const char *arguments[] = {spy,
                               "record",
                               "--nonblocking",
                               "--format=raw",
                               "--rate=1000",
                               "--duration=1",
                               "--idle",
                               "--threads",
                               "--nolineno",
                               "--full-filenames",
                               "--output=/dev/stdout",
                               "--pid",
                               pid,
                               NULL};
    char *output = spy_run(arguments, process->pid, deadline_ms);
    struct stack_samples samples = {0};
    unsigned long quorum =
        (parse_samples(output, process->pid, &samples) * STEADY_PERCENT + 99) / 100;
    const char *best = "";
    size_t best_length = 0;
    ARRAY_EACH (sample, samples) {
        size_t length = shared_length(&samples, sample, quorum);
        if (length > best_length) {
            best = sample->frames;
            best_length = length;
        }
    }
    char *frames = alloc_printf("%.*s", (int)best_length, best);
    parse_frames(frames, &process->threads.items[0].steady);
    free(frames);
    free(samples.items);
    free(output);
}
