/* The threads of a process, and what each waits for. */
#include <linux/futex.h>
#include <sys/syscall.h>

#include "base/proc.h"
#include "base/proc/file.h"

struct processes proc_threads(pid_t pid)
{
    struct processes threads = {0};
    struct proc_numbers ids = proc_list("%d/task", pid);
    ARRAY_EACH (id, ids) {
        struct process thread;
        if (proc_read_thread(pid, *id, &thread)) {
            ARRAY_PUSH(threads, thread);
        }
    }
    free(ids.items);
    return threads;
}

/* The system call that a thread sleeps in, and its first arguments. The number is -1 for none. */
struct system_call {
    long number;
    unsigned long arguments[4];
};

static struct system_call read_call(pid_t pid, pid_t thread)
{
    struct system_call call = {.number = -1};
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
    struct system_call call = read_call(pid, thread);
    return call.number == SYS_read || (call.number == SYS_futex && !call.arguments[3]);
}

bool proc_waits_without_timeout(pid_t pid, pid_t thread)
{
    struct system_call call = read_call(pid, thread);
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
