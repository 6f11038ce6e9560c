/* All stacks as text. */
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "diagnosis/hang/frames.h"
#include "diagnosis/hang/hang.h"
#include "diagnosis/hang/names.h"

enum part { PART_NOTES, PART_MAIN, PART_THREADS, PART_CHILDREN, PART_IDLE };

static const char *const titles[] = {"Notes", "Main threads", "Other threads", "Child processes",
                                     "Idle threads"};

/* A thread, or a note on a subject. */
struct stack_entry {
    enum part part;
    uint64_t key;
    struct name name;
    const struct evidence_process *process;
    const struct evidence_thread *thread;
    const char *note;
};

struct stack_entries {
    struct stack_entry *items;
    size_t count;
};

struct stack_group {
    struct stack_entries entries;
    struct names names;
};

static bool is_runtime(const struct evidence_frame *frame)
{
    const char *file = evidence_text(frame->file);
    return strstr(file, "libc.so") || strstr(file, "libpthread") || strstr(file, "libstdc++");
}

/* An idle thread of a pool sleeps a few frames from where it started, and not on a lock or a
 * peer. */
static bool is_idle(const struct evidence_thread *thread)
{
    size_t depth = 0;
    ARRAY_EACH (frame, thread->native) {
        const char *function = evidence_text(frame->function);
        if (strstr(function, "mutex_lock") || strstr(function, "UnboundBuffer::wait")) {
            return false;
        }
        depth += !is_runtime(frame);
    }
    return !thread->python.count && depth <= 6 &&
           (thread->state == TASK_SLEEPING || thread->state == TASK_STOPPED);
}

/* The key by which threads are grouped. It leaves out what differs from one instant to the next, or
 * ranks that poll inside the same call would each get a group of their own. */
static uint64_t thread_key(const struct evidence_thread *thread)
{
    struct evidence_thread plain = *thread;
    size_t inside = frames_inside_wait(&thread->native);
    if (inside) {
        plain.native.items += inside;
        plain.native.count -= inside;
    } else if (thread->state == TASK_RUNNING) {
        plain.native.count = thread->python.count ? 0 : plain.native.count;
    }
    plain.state = thread->state == TASK_RUNNING ? TASK_SLEEPING : thread->state;
    return evidence_thread_hash(&plain);
}

static const char *idle_place(const struct evidence_thread *thread)
{
    ARRAY_EACH (frame, thread->native) {
        if (!is_runtime(frame)) {
            const char *function = evidence_text(frame->function);
            return strncmp(function, "0x", 2) == 0 ? evidence_text(frame->file) : function;
        }
    }
    return *evidence_text(thread->wchan) ? thread->wchan : "the kernel";
}

static uint64_t text_key(const char *text)
{
    return text_hash(TEXT_HASH_START, text, strlen(text));
}

static void add_note(struct stack_entries *entries, struct name name, const char *note)
{
    if (*note) {
        ARRAY_PUSH(*entries,
                   (struct stack_entry){PART_NOTES, text_key(note), name, NULL, NULL, note});
    }
}

static void add_process(struct stack_entries *entries, struct name name,
                        const struct evidence_process *process, bool child)
{
    if (!child || process->state != TASK_GONE) {
        add_note(entries, name, evidence_text(process->problem));
    }
    ARRAY_EACH (thread, process->threads) {
        bool main = thread == process->threads.items;
        struct stack_entry entry = {.name = name, .process = process, .thread = thread};
        if (!main && is_idle(thread)) {
            entry.part = PART_IDLE;
            entry.key = text_key(idle_place(thread));
        } else {
            entry.part = child ? PART_CHILDREN : main ? PART_MAIN : PART_THREADS;
            entry.key = thread_key(thread);
        }
        if (thread->state != TASK_GONE) {
            ARRAY_PUSH(*entries, entry);
        }
    }
}

static const char *state_note(const struct evidence_subject *subject)
{
    switch (subject->state) {
    case SUBJECT_VICTIM:
        return "failed while waiting for another rank";
    case SUBJECT_FINISHED:
        return "finished training";
    case SUBJECT_EXITED:
        return "exited";
    case SUBJECT_ALIVE:
        break;
    }
    return subject->processes.count ? "" : "no stacks were taken";
}

static int compare_entries(const void *a, const void *b)
{
    const struct stack_entry *left = a;
    const struct stack_entry *right = b;
    if (left->part != right->part) {
        return left->part < right->part ? -1 : 1;
    }
    if (left->key != right->key) {
        return left->key < right->key ? -1 : 1;
    }
    return name_compare(left->name, right->name);
}

/* The rarest first; but a launcher is always alone, and never of interest. */
static int compare_groups(const void *a, const void *b)
{
    const struct stack_group *left = a;
    const struct stack_group *right = b;
    const struct stack_entry *first = left->entries.items;
    const struct stack_entry *second = right->entries.items;
    if (first->part != second->part) {
        return first->part < second->part ? -1 : 1;
    }
    int order = frames_is_launcher(first->process) - frames_is_launcher(second->process);
    if (!order && left->names.count != right->names.count) {
        order = left->names.count < right->names.count ? -1 : 1;
    }
    order = order ? order : name_compare(first->name, second->name);
    return order ? order : compare_entries(first, second);
}

static size_t count_threads(const struct stack_group *group)
{
    size_t total = 0;
    ARRAY_EACH (entry, group->entries) {
        total += 1 + (size_t)entry->thread->twins;
    }
    return total;
}

static void print_native(FILE *out, const struct stack_group *group)
{
    const struct stack_entry *sample = group->entries.items;
    const struct evidence_thread *thread = sample->thread;
    /* Further out there is only the interpreter, which the Python frames explain. */
    size_t count =
        thread->python.count ? frames_before_interpreter(&thread->native) : thread->native.count;
    bool differ = false;
    uint64_t hash = evidence_thread_hash(thread);
    ARRAY_EACH (entry, group->entries) {
        differ |= evidence_thread_hash(entry->thread) != hash;
    }
    if (count && differ) {
        fprintf(out, "  native, in pid %d (the innermost frames vary):\n", sample->process->pid);
    } else if (count) {
        fputs("  native:\n", out);
    }
    for (size_t i = 0; i < count; i++) {
        char *text = frames_describe(&thread->native.items[i]);
        fprintf(out, "    %s\n", text);
        free(text);
    }
}

static void print_stack(FILE *out, const struct stack_group *group, const char *who)
{
    const struct stack_entry *sample = group->entries.items;
    const struct evidence_thread *thread = sample->thread;
    size_t threads = count_threads(group);
    fprintf(out, "\n%s: ", who);
    if (group->entries.count == 1) {
        fprintf(out, "pid %d, ", sample->process->pid);
    }
    if (threads > group->names.count) {
        fprintf(out, "%zu threads, ", threads);
    }
    bool main = thread == sample->process->threads.items;
    const char *name = evidence_text(main ? sample->process->name : thread->name);
    const char *wchan = evidence_text(thread->wchan);
    fprintf(out, "%s%s%s%s%s%s\n", name, *name ? ", " : "", task_state_name(thread->state),
            *wchan ? " in " : "", wchan, thread->holds_gil ? ", holding the GIL" : "");
    if (thread->python.count) {
        fputs("  Python:\n", out);
    }
    ARRAY_EACH (frame, thread->python) {
        fprintf(out, "    %s:%d in %s\n", evidence_text(frame->file), frame->line,
                evidence_text(frame->function));
    }
    print_native(out, group);
}

static void print_group(FILE *out, struct stack_group *group)
{
    const struct stack_entry *sample = group->entries.items;
    bool in_full = group->names.count == 1 && sample->part != PART_IDLE;
    char *who = in_full ? name_full(sample->name) : names_list(&group->names);
    if (sample->part == PART_NOTES) {
        fprintf(out, "%s: %s\n", who, sample->note);
    } else if (sample->part == PART_IDLE) {
        fprintf(out, "%s: %zu in %s\n", who, count_threads(group), idle_place(sample->thread));
    } else {
        print_stack(out, group, who);
    }
    free(who);
}

static void print_entries(FILE *out, struct stack_entries all)
{
    ARRAY(struct stack_group) groups = {0};
    qsort(all.items, all.count, sizeof *all.items, compare_entries);
    for (size_t at = 0; at < all.count;) {
        struct stack_group group = {.entries = {&all.items[at], 0}};
        const struct stack_entry *first = group.entries.items;
        do {
            ARRAY_PUSH(group.names, all.items[at].name);
            group.entries.count++;
        } while (++at < all.count && all.items[at].part == first->part &&
                 all.items[at].key == first->key);
        names_sort(&group.names);
        ARRAY_PUSH(groups, group);
    }
    qsort(groups.items, groups.count, sizeof *groups.items, compare_groups);
    ARRAY_EACH (group, groups) {
        enum part part = group->entries.items->part;
        if (group == groups.items || group[-1].entries.items->part != part) {
            fprintf(out, "%s== %s ==\n", group == groups.items ? "" : "\n", titles[part]);
        }
        print_group(out, group);
        free(group->names.items);
    }
    free(groups.items);
}

char *hang_render_stacks(const struct evidence *evidence)
{
    struct stack_entries entries = {0};
    ARRAY_EACH (subject, *evidence) {
        struct name name = {subject, subject->rank};
        add_note(&entries, name, state_note(subject));
        /* With no rank, what trains may be any of the processes. */
        ARRAY_EACH (process, subject->processes) {
            bool own =
                process == subject->processes.items || (subject->rank < 0 && !subject->attached);
            add_process(&entries, name, process, !own);
        }
    }
    if (!entries.count) {
        return alloc_copy("There are no stacks.\n");
    }
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    if (!out) {
        abort();
    }
    print_entries(out, entries);
    fclose(out);
    free(entries.items);
    return text;
}
