/* What /proc says of one process's threads, arguments and files. */
#include <dirent.h>
#include <linux/futex.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/proc.h"

#define TEXT_MAX (256 * 1024)

struct processes proc_threads(pid_t pid)
{
    struct processes threads = {0};
    char name[64];
    snprintf(name, sizeof name, "/proc/%d/task", pid);
    DIR *directory = opendir(name);
    for (const struct dirent *entry; directory && (entry = readdir(directory));) {
        struct process thread;
        pid_t id = (pid_t)strtol(entry->d_name, NULL, 10);
        if (id > 0 && proc_read_thread(pid, id, &thread)) {
            ARRAY_PUSH(threads, thread);
        }
    }
    if (directory) {
        closedir(directory);
    }
    return threads;
}

uint64_t proc_written(pid_t pid)
{
    char text[512];
    return proc_text(text, sizeof text, "%d/io", pid) ? proc_number_after(text, "wchar:") : 0;
}

uint64_t proc_thread_written(pid_t pid, pid_t thread)
{
    char text[512];
    return proc_text(text, sizeof text, "%d/task/%d/io", pid, thread)
               ? proc_number_after(text, "wchar:")
               : 0;
}

/* The system call that a thread sleeps in, and its first arguments. The number is -1 for none. */
struct call {
    long number;
    unsigned long arguments[4];
};

static struct call read_call(pid_t pid, pid_t thread)
{
    struct call call = {.number = -1};
    char text[256];
    char *at = text;
    if (proc_text(text, sizeof text, "%d/task/%d/syscall", pid, thread) && text[0] != 'r') {
        call.number = strtol(at, &at, 10);
        for (size_t i = 0; i < COUNT_OF(call.arguments); i++) {
            call.arguments[i] = strtoul(at, &at, 16);
        }
    }
    return call;
}

bool proc_waits_for_child(pid_t pid, pid_t thread)
{
    long number = read_call(pid, thread).number;
    return number == SYS_wait4 || number == SYS_waitid;
}

bool proc_waits_for_input(pid_t pid, pid_t thread)
{
    struct call call = read_call(pid, thread);
    return call.number == SYS_read || (call.number == SYS_futex && !call.arguments[3]);
}

bool proc_waits_without_timeout(pid_t pid, pid_t thread)
{
    struct call call = read_call(pid, thread);
    unsigned long operation = call.arguments[1] & (unsigned)FUTEX_CMD_MASK;
#ifdef SYS_pause
    bool pauses = call.number == SYS_pause;
#else
    bool pauses = call.number == SYS_ppoll && !call.arguments[1] && !call.arguments[2];
#endif
    return pauses || (call.number == SYS_futex && !call.arguments[3] &&
                      call.arguments[1] & FUTEX_PRIVATE_FLAG &&
                      (operation == FUTEX_WAIT || operation == FUTEX_WAIT_BITSET));
}

struct arguments proc_arguments(pid_t pid)
{
    struct arguments arguments = {.text = alloc(TEXT_MAX)};
    size_t size = proc_text(arguments.text, TEXT_MAX, "%d/cmdline", pid);
    for (char *word = arguments.text; word < arguments.text + size; word += strlen(word) + 1) {
        ARRAY_PUSH(arguments, word);
    }
    return arguments;
}

void arguments_free(struct arguments *arguments)
{
    free(arguments->items);
    free(arguments->text);
}

int proc_file_flags(pid_t pid, int fd)
{
    char text[256];
    const char *flags =
        proc_text(text, sizeof text, "%d/fdinfo/%d", pid, fd) ? strstr(text, "flags:") : NULL;
    return flags ? (int)strtol(flags + strlen("flags:"), NULL, 8) : 0;
}

char *proc_file_text(pid_t pid, int fd)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", pid, fd);
    struct stat file;
    if (stat(path, &file) != 0 || !S_ISREG(file.st_mode) || file.st_size >= TEXT_MAX) {
        return NULL;
    }
    char *text = alloc((size_t)file.st_size + 1);
    proc_text(text, (size_t)file.st_size + 1, "%d/fd/%d", pid, fd);
    return text;
}
