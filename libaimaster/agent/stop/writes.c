#include "agent/stop/writes.h"

#include <string.h>

#include "agent/ranks/activity.h"
#include "base/proc.h"

static void list_collective_threads(struct writes *writes, pid_t pid)
{
    const struct writes before = *writes;
    writes->thread_count = 0;
    struct processes threads = proc_threads(pid);
    ARRAY_EACH (thread, threads) {
        if (!strstr(thread->name, "gloo") || writes->thread_count == COLLECTIVE_THREADS_MAX) {
            continue;
        }
        struct collective_thread listed = {.id = thread->pid};
        for (size_t i = 0; i < before.thread_count; i++) {
            listed = before.threads[i].id == listed.id ? before.threads[i] : listed;
        }
        writes->threads[writes->thread_count++] = listed;
    }
    free(threads.items);
}

uint64_t writes_of_collectives(struct writes *writes, pid_t pid, uint32_t groups)
{
    if (groups != writes->groups) {
        writes->groups = groups;
        list_collective_threads(writes, pid);
    }
    for (size_t i = 0; i < writes->thread_count; i++) {
        struct collective_thread *thread = &writes->threads[i];
        uint64_t more = growth(thread->written, proc_thread_written(pid, thread->id));
        thread->written += more;
        writes->collectives += more;
    }
    return writes->collectives;
}

void writes_read(struct writes *writes, pid_t pid, pid_t training_thread, uint32_t groups)
{
    uint64_t before =
        proc_thread_written(pid, training_thread) + writes_of_collectives(writes, pid, groups);
    uint64_t all = proc_written(pid);
    writes->training_thread = training_thread;
    writes->training = proc_thread_written(pid, training_thread);
    writes->others_least =
        growth(writes->training + writes_of_collectives(writes, pid, groups), all);
    writes->others_most = growth(before, all);
}
