#include "helpers/stacks/native.h"

#include <errno.h>
#include <fcntl.h>
#include <libunwind-ptrace.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/proc/file.h"
#include "helpers/stacks/capture.h"
#include "helpers/stacks/symbols.h"
#include "wire/evidence.h"

enum { BLOCK_SIZE = 512, BLOCKS = 1024, STOP_TIMEOUT_MS = 500 };

/* The state of our accessors, which read a copy of the thread and not a stopped thread. It is
 * global because libunwind-ptrace, which finds the unwind tables, needs the accessors' argument for
 * itself. */
static struct {
    int memory;
    struct capture capture;
    bool lacked_register;
    struct {
        uint64_t start;
        uint8_t bytes[BLOCK_SIZE];
    } blocks[BLOCKS];
} target;

static int access_memory(unw_addr_space_t space, unw_word_t address, unw_word_t *value, int write,
                         void *context)
{
    (void)space;
    (void)context;
    const struct capture *capture = &target.capture;
    uint64_t offset = address - capture->stack_start;
    if (write || address < BLOCK_SIZE) {
        return -UNW_EINVAL;
    }
    if (offset < capture->stack_size && capture->stack_size - offset >= sizeof *value) {
        memcpy(value, capture->stack + offset, sizeof *value);
        return 0;
    }
    offset = address % BLOCK_SIZE;
    if (offset > BLOCK_SIZE - sizeof *value) {
        return pread(target.memory, value, sizeof *value, (off_t)address) == sizeof *value
                   ? 0
                   : -UNW_EINVAL;
    }
    __auto_type block = &target.blocks[address / BLOCK_SIZE % BLOCKS];
    if (block->start != address - offset) {
        block->start = address - offset;
        if (pread(target.memory, block->bytes, BLOCK_SIZE, (off_t)block->start) != BLOCK_SIZE) {
            block->start = 0;
            return -UNW_EINVAL;
        }
    }
    memcpy(value, block->bytes + offset, sizeof *value);
    return 0;
}

static int access_register(unw_addr_space_t space, unw_regnum_t number, unw_word_t *value,
                           int write, void *context)
{
    (void)space;
    (void)context;
    if (write || number < 0 || number >= CAPTURE_REGISTERS ||
        !(target.capture.known >> number & 1)) {
        target.lacked_register = true;
        return -UNW_EBADREG;
    }
    *value = target.capture.registers[number];
    return 0;
}

struct unwinder {
    unw_addr_space_t space;
    void *context;
    size_t count;
    uint64_t addresses[EVIDENCE_MAX_FRAMES];
};

static void unwind(struct unwinder *unwinder)
{
    unw_cursor_t cursor;
    unw_word_t address;
    target.lacked_register = false;
    unwinder->count = 0;
    if (unw_init_remote(&cursor, unwinder->space, unwinder->context) < 0) {
        return;
    }
    do {
        if (unw_get_reg(&cursor, UNW_REG_IP, &address) < 0 || !address) {
            break;
        }
        /* A return address may already belong to the next function. */
        unwinder->addresses[unwinder->count] = address - (unwinder->count > 0);
        unwinder->count++;
    } while (unwinder->count < EVIDENCE_MAX_FRAMES && unw_step(&cursor) > 0 &&
             !target.lacked_register);
}

static int unwind_thread(struct unwinder *unwinder, const struct evidence_thread *thread)
{
    unwinder->count = 0;
    int error = capture_waiting(target.memory, thread->id, &target.capture);
    if (!error) {
        unwind(unwinder);
        bool may_stop = thread->state == TASK_STOPPED ||
                        (thread->state != TASK_UNINTERRUPTIBLE && target.capture.safe_to_stop);
        if (!target.lacked_register || !may_stop) {
            return 0;
        }
    }
    error = capture_stopping(target.memory, thread->id, STOP_TIMEOUT_MS, &target.capture);
    if (!error) {
        unwind(unwinder);
    }
    return error == ESRCH ? 0 : error;
}

static int unwind_all(struct unwinder *unwinder, struct evidence_process *process,
                      uint64_t deadline_ms, struct symbol_requests *requests)
{
    int first_error = 0;
    ARRAY_EACH (thread, process->threads) {
        if (clock_monotonic_ms() >= deadline_ms) {
            return first_error ? first_error : ETIMEDOUT;
        }
        if (thread->state == TASK_GONE || !thread->id) {
            continue;
        }
        int error = unwind_thread(unwinder, thread);
        first_error = first_error || unwinder->count ? first_error : error;
        for (size_t i = 0; i < unwinder->count; i++) {
            ARRAY_PUSH(thread->native, (struct evidence_frame){0});
        }
        for (size_t i = 0; i < unwinder->count; i++) {
            ARRAY_PUSH(*requests,
                       (struct symbol_request){unwinder->addresses[i], &thread->native.items[i]});
        }
    }
    return first_error;
}

int native_take(struct evidence_process *process, uint64_t deadline_ms)
{
    /* /proc/PID/mem is unreadable once the main thread has ended, so use a thread that is alive. */
    int32_t live = process->pid;
    for (size_t i = process->threads.count; i-- > 0;) {
        const struct evidence_thread *thread = &process->threads.items[i];
        live = thread->state == TASK_GONE || !thread->id ? live : thread->id;
    }
    target.memory = open(proc_path("%d/mem", live).text, O_RDONLY | O_CLOEXEC);
    int error = target.memory < 0 ? errno : 0;
    if (error) {
        return error;
    }

    unw_accessors_t accessors = _UPT_accessors;
    accessors.access_mem = access_memory;
    accessors.access_reg = access_register;
    struct unwinder unwinder = {.space = unw_create_addr_space(&accessors, 0),
                                .context = _UPT_create(live)};
    unw_set_caching_policy(unwinder.space, UNW_CACHE_GLOBAL);
    struct symbol_requests requests = {0};
    error = unwind_all(&unwinder, process, deadline_ms, &requests);
    _UPT_destroy(unwinder.context);
    unw_destroy_addr_space(unwinder.space);
    close(target.memory);

    symbols_resolve(live, &requests);
    free(requests.items);
    return error;
}
