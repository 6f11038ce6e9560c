#include "helpers/stacks/capture.h"

#include <errno.h>
#include <libunwind-ptrace.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/proc/file.h"

/* Below the stack pointer, a leaf function may keep saved registers. */
enum { RED_ZONE = 128, NOT_IN_A_CALL = -1 };

/* After a stop, the kernel resumes these with what is left of their timeout. */
static const long resumable_calls[] = {
    NOT_IN_A_CALL, SYS_futex,         SYS_nanosleep,       SYS_clock_nanosleep,
    SYS_ppoll,     SYS_pselect6,      SYS_wait4,           SYS_waitid,
    SYS_flock,     SYS_rt_sigsuspend, SYS_restart_syscall,
#ifdef SYS_poll
    SYS_poll,      SYS_select,        SYS_pause,
#endif
};

static bool is_among(long call, const long *calls, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (calls[i] == call) {
            return true;
        }
    }
    return false;
}

static void set_register(struct capture *capture, int number, uint64_t value)
{
    capture->registers[number] = value;
    capture->known |= UINT64_C(1) << number;
}

static void copy_stack(int memory, struct capture *capture)
{
    capture->stack_start = capture->registers[UNW_REG_SP] - RED_ZONE;
    ssize_t size =
        pread(memory, capture->stack, sizeof capture->stack, (off_t)capture->stack_start);
    capture->stack_size = size < 0 ? 0 : (size_t)size;
}

/* Parses /proc/PID/syscall, which is "CALL ARGUMENTS... SP IP", or "running". */
static bool parse_call(const char *text, struct capture *out)
{
    char *end;
    long call = strtol(text, &end, 10);
    uint64_t last[2] = {0};
    while (*end == ' ') {
        last[0] = last[1];
        last[1] = strtoull(end + 1, &end, 16);
    }
    out->known = 0;
    set_register(out, UNW_REG_SP, last[0]);
    set_register(out, UNW_REG_IP, last[1]);
    out->safe_to_stop = is_among(call, resumable_calls, COUNT_OF(resumable_calls));
    return last[0] != 0;
}

int capture_waiting(int memory, int32_t thread, struct capture *out)
{
    int error = EAGAIN;
    for (int tries = 0; error == EAGAIN && tries < 3; tries++) {
        char *before = proc_contents(NULL, "%d/syscall", thread);
        if (!before) {
            return errno;
        }
        if (parse_call(before, out)) {
            copy_stack(memory, out);
            char *after = proc_contents(NULL, "%d/syscall", thread);
            error = after && strcmp(before, after) == 0 ? 0 : EAGAIN;
            free(after);
        }
        free(before);
    }
    return error;
}

/* A running thread may enter a call just as it is stopped. These would fail
 * with EINTR having done nothing, so the kernel is told to make them again,
 * unless a signal handler runs first. */
static void undo_interruption(int32_t thread)
{
#ifdef __x86_64__
    static const long calls[] = {
        SYS_epoll_wait,   SYS_epoll_pwait, SYS_rt_sigtimedwait, SYS_semop,   SYS_semtimedop,
        SYS_accept,       SYS_accept4,     SYS_recvfrom,        SYS_recvmsg, SYS_recvmmsg,
        SYS_sendto,       SYS_sendmsg,     SYS_sendmmsg,        SYS_read,    SYS_readv,
        SYS_write,        SYS_writev,      SYS_io_getevents,
#ifdef SYS_epoll_pwait2
        SYS_epoll_pwait2,
#endif
    };
    enum { ERESTARTNOHAND = 514 };
    struct user_regs_struct registers;
    if (ptrace(PTRACE_GETREGS, thread, NULL, &registers) == 0 && (long)registers.rax == -EINTR &&
        is_among((long)registers.orig_rax, calls, COUNT_OF(calls))) {
        ptrace(PTRACE_POKEUSER, thread, offsetof(struct user, regs.rax), (long)-ERESTARTNOHAND);
    }
#else
    (void)thread;
#endif
}

struct stop_request {
    int memory;
    int32_t thread;
    uint64_t deadline_ms;
    struct capture *out;
    int error;
};

/* Thanks to WNOWAIT, a signal that the thread was about to receive is still delivered if this
 * process is killed. */
static int await_stop(const struct stop_request *stop, siginfo_t *info)
{
    sigset_t child;
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    for (;;) {
        info->si_pid = 0;
        if (waitid(P_PID, (id_t)stop->thread, info,
                   WSTOPPED | WEXITED | WNOHANG | WNOWAIT | __WALL)) {
            return errno;
        }
        if (info->si_pid) {
            return info->si_code == CLD_TRAPPED ? 0 : ESRCH;
        }
        if (clock_monotonic_ms() >= stop->deadline_ms) {
            return ETIMEDOUT;
        }
        sigtimedwait(&child, NULL, &(struct timespec){.tv_nsec = 5000000});
    }
}

static void copy_registers(int32_t thread, struct capture *out)
{
    void *context = _UPT_create(thread);
    out->known = 0;
    for (int number = 0; context && number < CAPTURE_REGISTERS && number <= UNW_REG_LAST;
         number++) {
        unw_word_t value;
        if (_UPT_access_reg(NULL, number, &value, 0, context) == 0) {
            set_register(out, number, value);
        }
    }
    _UPT_destroy(context);
}

/* PTRACE_SEIZE sends no SIGSTOP. So the thread resumes if we are killed at any point, and a process
 * that was already stopped stays stopped. */
static void *trace(void *data)
{
    struct stop_request *stop = data;
    siginfo_t info;
    if (ptrace(PTRACE_SEIZE, stop->thread, NULL, NULL) ||
        ptrace(PTRACE_INTERRUPT, stop->thread, NULL, NULL)) {
        stop->error = errno;
        return NULL;
    }
    stop->error = await_stop(stop, &info);
    if (stop->error) {
        return NULL;
    }
    undo_interruption(stop->thread);
    copy_registers(stop->thread, stop->out);
    copy_stack(stop->memory, stop->out);
    long pending = info.si_status >> 8 ? 0 : info.si_status;
    ptrace(PTRACE_DETACH, stop->thread, NULL, pending);
    return NULL;
}

int capture_stopping(int memory, int32_t thread, uint64_t timeout_ms, struct capture *out)
{
    /* ptrace cannot detach from a thread that has not stopped, but the kernel detaches when the
     * tracer ends. So the tracer is a short-lived thread. */
    struct stop_request stop = {memory, thread, clock_monotonic_ms() + timeout_ms, out, 0};
    pthread_t tracer;
    int error = pthread_create(&tracer, NULL, trace, &stop);
    if (error) {
        return error;
    }
    pthread_join(tracer, NULL);
    return stop.error;
}
