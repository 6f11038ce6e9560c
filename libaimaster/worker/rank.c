#include "rank.h"

#include "address.h"
#include "handover.h"
#include "identity.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum {
    MAX_BACKOFF_MS = 300000,
    /* An agent that renewed the lease for this long did start properly, so the back-off is
     * reset. */
    HEALTHY_AGENT_MS = 10000,
};

static struct process_rank {
    _Atomic(struct page *) page;
    _Atomic(struct page *) active; /* `page`, but NULL after shutdown */
    _Atomic bool idle;             /* no job is configured, or the rank has shut down */
    _Atomic uint64_t retry_ms;
    pid_t pid;

    /* Guarded by attach_mutex. */
    uint64_t tried_ms;
    uint64_t backoff_ms;
    int handover_error;
    char address[ADDRESS_SIZE];
} self;

static pthread_mutex_t attach_mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t page_mutex = PTHREAD_MUTEX_INITIALIZER;

/* The coarse clock needs no system call, whatever the machine's clock source. */
static uint64_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

static struct page *map_private_page(struct page *at)
{
    void *memory = mmap(at, sizeof *at, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | (at ? MAP_FIXED : 0), -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

static void detach_in_child(void)
{
    if (self.page) {
        int saved_errno = errno;
        map_private_page(self.page);
        errno = saved_errno;
    }
    self = (struct process_rank){.pid = 0};
    pthread_mutex_init(&attach_mutex, NULL);
    pthread_mutex_init(&page_mutex, NULL);
}

static void register_fork_handler(void)
{
    pthread_atfork(NULL, NULL, detach_in_child);
}

static void hand_over(struct page *page)
{
    bool was_healthy = page->lease_ms > self.tried_ms + HEALTHY_AGENT_MS;
    if (self.backoff_ms == 0 || was_healthy) {
        self.backoff_ms = PAGE_LEASE_MS;
    } else {
        self.backoff_ms *= 2;
        self.backoff_ms = self.backoff_ms < MAX_BACKOFF_MS ? self.backoff_ms : MAX_BACKOFF_MS;
    }
    self.tried_ms = now_ms();
    self.retry_ms = self.tried_ms + self.backoff_ms;
    self.handover_error = handover_page(page, self.address, &page_mutex);
}

/* The page starts private, so that calls have somewhere to write with no agent. */
static int create_page(const char *address, int32_t rank, int32_t world_size)
{
    int error = address_read(self.address, address);
    if (error && !address) {
        address_warn();
    }
    if (error || !self.address[0]) {
        return error;
    }
    struct page *page = map_private_page(NULL);
    if (!page) {
        return -errno;
    }
    identity_fill(page, rank, world_size);
    self.pid = getpid();
    self.page = page;
    return 0;
}

static int attach_locked(const char *address, int32_t rank, int32_t world_size)
{
    bool is_new = !self.page;
    int error = is_new ? create_page(address, rank, world_size) : 0;
    struct page *page = self.page;
    self.idle = !page;
    if (!page) {
        return error;
    }
    if (!self.active) {
        page->finished = 0;
    }
    if (is_new || self.handover_error) {
        hand_over(page);
    }
    /* Other threads may use the page only now. What they wrote while it moved would be lost. */
    self.active = page;
    return self.handover_error;
}

/* What the slow path restores for the calling thread. */
struct saved_thread_state {
    int saved_errno;
    int cancel_state;
};

/* A thread cancelled on the slow path would leave attach_mutex locked. */
static struct saved_thread_state enter_slow_path(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct saved_thread_state saved = {.saved_errno = errno};
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &saved.cancel_state);
    pthread_once(&once, register_fork_handler);
    return saved;
}

static void leave_slow_path(struct saved_thread_state saved)
{
    pthread_setcancelstate(saved.cancel_state, NULL);
    errno = saved.saved_errno;
}

int rank_init(const char *address, int32_t rank, int32_t world_size)
{
    struct saved_thread_state saved = enter_slow_path();
    pthread_mutex_lock(&attach_mutex);
    int error = attach_locked(address, rank, world_size);
    pthread_mutex_unlock(&attach_mutex);
    leave_slow_path(saved);
    return error;
}

void rank_attach(int32_t rank, int32_t world_size)
{
    if (self.idle || self.active) {
        return;
    }
    struct saved_thread_state saved = enter_slow_path();
    pthread_mutex_lock(&attach_mutex);
    if (!self.page && !self.idle) {
        attach_locked(NULL, rank, world_size);
    }
    pthread_mutex_unlock(&attach_mutex);
    leave_slow_path(saved);
}

void rank_shutdown(void)
{
    rank_page_if_attached(); /* The last chance to replace a dead agent. */
    /* Under the lock, since another thread's first call may be attaching, which would undo the
     * shutdown. */
    struct saved_thread_state saved = enter_slow_path();
    pthread_mutex_lock(&attach_mutex);
    struct page *page = self.active;
    self.idle = true;
    self.active = NULL;
    if (page) {
        rank_lock();
        page->finished = 1;
        rank_unlock();
    }
    pthread_mutex_unlock(&attach_mutex);
    leave_slow_path(saved);
}

static __attribute__((cold, noinline)) void reattach(struct page *page)
{
    if (pthread_mutex_trylock(&attach_mutex) != 0) {
        return;
    }
    struct saved_thread_state saved = enter_slow_path();
    /* A child made by a raw fork has not been through detach_in_child. */
    if (getpid() != self.pid) {
        self.retry_ms = UINT64_MAX;
    } else if (now_ms() >= self.retry_ms) {
        hand_over(page);
    }
    pthread_mutex_unlock(&attach_mutex);
    leave_slow_path(saved);
}

struct page *rank_page_if_attached(void)
{
    struct page *page = self.active;
    if (page) {
        uint64_t now = now_ms();
        if (now > page->lease_ms && now >= self.retry_ms) {
            reattach(page);
        }
    }
    return page;
}

struct page *rank_page(void)
{
    if (!self.active) {
        rank_attach(-1, -1);
    }
    return rank_page_if_attached();
}

struct page *rank_page_at_end(void)
{
    struct page *page = self.page;
    return page && getpid() == self.pid ? page : NULL;
}

struct page *rank_page_unchecked(void)
{
    return self.page;
}

void rank_lock(void)
{
    pthread_mutex_lock(&page_mutex);
}

bool rank_try_lock(void)
{
    return pthread_mutex_trylock(&page_mutex) == 0;
}

void rank_unlock(void)
{
    pthread_mutex_unlock(&page_mutex);
}
