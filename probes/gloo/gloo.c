/* Hooks on gloo's functions, by their mangled names. A mangled name fixes the parameters' types, so
 * a version of gloo with other parameters never calls us.
 *
 * Pointers to gloo's objects are only used as keys. The one word that is read from an object is the
 * first of a collective's options, which points to its context. If a version moves that pointer,
 * the word matches no key, and the call counts only towards the totals. */
#include "gloo.h"

#include "worker/interpose.h"

#include <stddef.h>
#include <unwind.h>

/* Every parameter is an integer or a pointer, passed in a register. */
typedef uintptr_t word;
typedef word function(word, word, word, word, word);

static _Thread_local struct {
    const struct group *new_group;
    struct page *waiting; /* inside a collective, whose sends are not the program's */
    word buffer;          /* the last one made: PyTorch makes one for each send or recv */
    word buffer_context;
} thread;

void gloo_set_new_group(const struct group *group)
{
    thread.new_group = group;
}

static void end_wait(void)
{
    collective_end_wait(thread.waiting);
    thread.waiting = NULL;
}

/* The unwinder calls this as an exception passes through call_waiting. A
 * cleanup attribute would do the same, but needs libgcc_s. */
_Unwind_Reason_Code gloo_personality(int version, _Unwind_Action actions);
__attribute__((used)) _Unwind_Reason_Code gloo_personality(int version, _Unwind_Action actions)
{
    (void)version;
    if (actions & _UA_CLEANUP_PHASE) {
        if (thread.waiting) {
            thread.waiting->collectives_failed++;
        }
        end_wait();
    }
    return _URC_CONTINUE_UNWIND;
}

static __attribute__((noinline)) word call_waiting(function *next, const word *args)
{
    __asm__(".cfi_personality 0x1b, gloo_personality"); /* pc-relative, four bytes */
    thread.waiting = collective_begin_wait();
    word result = next(args[0], args[1], args[2], args[3], args[4]);
    end_wait();
    return result;
}

static word call(function *next, const word *args)
{
    return next(args[0], args[1], args[2], args[3], args[4]);
}

static word first_word(word object)
{
    return *(const word *)object; // NOLINT(performance-no-int-to-ptr): it came as a pointer.
}

static word on_collective(function *next, const word *args, const char *kind)
{
    if (thread.waiting) {
        return call(next, args);
    }
    struct page_collective *slot = collective_enter(group_of(first_word(args[0])), kind, -1);
    word result = call_waiting(next, args);
    collective_leave(slot);
    return result;
}

/* A new context may have the address of a freed one, so any earlier binding is always replaced. */
static void bind_context(word context, word size)
{
    const struct group *group = thread.new_group;
    group_bind(context, group && group_size(group) == (int)size ? group : NULL);
}

/* (this, rank, size, base) */
static word on_context(function *next, const word *args, const char *kind)
{
    (void)kind;
    bind_context(args[0], args[2]);
    return call(next, args);
}

/* (this, device, rank, size) */
static word on_tcp_context(function *next, const word *args, const char *kind)
{
    (void)kind;
    bind_context(args[0], args[3]);
    return call(next, args);
}

/* (this, shared_ptr<tcp::Context> const &, data, size) */
static word on_buffer(function *next, const word *args, const char *kind)
{
    (void)kind;
    collective_forget(args[0]);
    thread.buffer = args[0];
    thread.buffer_context = first_word(args[1]);
    return call(next, args);
}

static word post(function *next, const word *args, const char *kind, int member)
{
    if (!thread.waiting && args[0] == thread.buffer) {
        collective_post(args[0], collective_enter(group_of(thread.buffer_context), kind, member));
    }
    return call(next, args);
}

/* (this, rank, slot, offset, size) */
static word on_post(function *next, const word *args, const char *kind)
{
    return post(next, args, kind, (int)args[1]);
}

/* (this, ranks, slot, offset, size) */
static word on_post_to_any(function *next, const word *args, const char *kind)
{
    return post(next, args, kind, -1);
}

/* (this, rank, timeout), and false if it was aborted. */
static word on_wait(function *next, const word *args, const char *kind)
{
    (void)kind;
    if (thread.waiting) {
        return call(next, args);
    }
    word result = call_waiting(next, args);
    if ((unsigned char)result) {
        collective_complete(args[0]);
    }
    return result;
}

#define HOOK(symbol, handler, kind)                                                                \
    INTERPOSE function symbol;                                                                     \
    word symbol(word a, word b, word c, word d, word e)                                            \
    {                                                                                              \
        static struct interpose_copies copies;                                                     \
        void *next = interpose_for_caller(&copies, #symbol, __builtin_return_address(0));          \
        return next ? handler(next, (const word[]){a, b, c, d, e}, kind) : 0;                      \
    }

// clang-format off
HOOK(_ZN4gloo9allgatherERNS_16AllgatherOptionsE, on_collective, "all_gather")
HOOK(_ZN4gloo10allgathervERNS_17AllgathervOptionsE, on_collective, "all_gather")
HOOK(_ZN4gloo9allreduceERKNS_16AllreduceOptionsE, on_collective, "all_reduce")
HOOK(_ZN4gloo8alltoallERNS_15AlltoallOptionsE, on_collective, "all_to_all")
HOOK(_ZN4gloo9alltoallvERNS_16AlltoallvOptionsE, on_collective, "all_to_all")
HOOK(_ZN4gloo7barrierERNS_14BarrierOptionsE, on_collective, "barrier")
HOOK(_ZN4gloo9broadcastERNS_16BroadcastOptionsE, on_collective, "broadcast")
HOOK(_ZN4gloo6gatherERNS_13GatherOptionsE, on_collective, "gather")
HOOK(_ZN4gloo6reduceERNS_13ReduceOptionsE, on_collective, "reduce")
HOOK(_ZN4gloo7scatterERNS_14ScatterOptionsE, on_collective, "scatter")

HOOK(_ZN4gloo7ContextC2Eiii, on_context, NULL)
HOOK(_ZN4gloo9transport3tcp7ContextC1ESt10shared_ptrINS1_6DeviceEEii, on_tcp_context, NULL)
HOOK(_ZN4gloo9transport3tcp13UnboundBufferC1ERKSt10shared_ptrINS1_7ContextEEPvm, on_buffer, NULL)

HOOK(_ZN4gloo9transport3tcp13UnboundBuffer4sendEimmm, on_post, "send")
HOOK(_ZN4gloo9transport3tcp13UnboundBuffer4recvEimmm, on_post, "recv")
HOOK(_ZN4gloo9transport3tcp13UnboundBuffer4recvESt6vectorIiSaIiEEmmm, on_post_to_any, "recv")
HOOK(_ZN4gloo9transport3tcp13UnboundBuffer8waitSendEPiNSt6chrono8durationIlSt5ratioILl1ELl1000EEEE,
     on_wait, NULL)
HOOK(_ZN4gloo9transport3tcp13UnboundBuffer8waitRecvEPiNSt6chrono8durationIlSt5ratioILl1ELl1000EEEE,
     on_wait, NULL)
// clang-format on
