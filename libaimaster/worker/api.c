/* The public calls, but for the two on the fast path, which are in progress.c. */
#include "aimaster.h"

#include "progress.h"
#include "rank.h"

#include <errno.h>
#include <string.h>

static bool fits(const char *text, size_t capacity)
{
    return text && *text && strnlen(text, capacity) < capacity;
}

static void copy_cut(char *target, size_t capacity, const char *text)
{
    size_t size = strnlen(text, capacity - 1);
    memcpy(target, text, size);
    target[size] = '\0';
}

int aimaster_init(const struct aimaster_options *options)
{
    if (!options) {
        return rank_init(NULL, -1, -1);
    }
    if (options->size < sizeof *options || options->rank < -1 || options->world_size < -1 ||
        options->world_size == 0 ||
        (options->world_size > 0 && options->rank >= options->world_size)) {
        return -EINVAL;
    }
    return rank_init(options->address, options->rank, options->world_size);
}

static int open_section(struct page *page, const char *name, uint64_t timeout_ms)
{
    static uint64_t last_order;
    for (size_t i = 0; i < PAGE_SECTIONS; i++) {
        struct page_section *section = &page->sections[i];
        if (section->order == 0) {
            copy_cut(section->name, sizeof section->name, name);
            section->timeout_ms = timeout_ms;
            page->activity++;
            section->order = ++last_order;
            return 0;
        }
    }
    return -ENOSPC;
}

int aimaster_section_begin(const char *name, uint64_t timeout_ms)
{
    if (!fits(name, PAGE_SECTION_NAME_SIZE) || timeout_ms == 0) {
        return -EINVAL;
    }
    struct page *page = rank_page();
    if (!page) {
        return 0;
    }
    rank_lock();
    int error = open_section(page, name, timeout_ms);
    rank_unlock();
    return error;
}

static int close_section(struct page *page, const char *name)
{
    struct page_section *latest = NULL;
    for (size_t i = 0; i < PAGE_SECTIONS; i++) {
        struct page_section *section = &page->sections[i];
        if (section->order > (latest ? latest->order : 0) &&
            strncmp(section->name, name, sizeof section->name) == 0) {
            latest = section;
        }
    }
    if (!latest) {
        return -ENOENT;
    }
    /* Activity is counted first, or the time spent in the section could be taken for a hang. */
    page->activity++;
    latest->order = 0;
    return 0;
}

int aimaster_section_end(const char *name)
{
    if (!name || !*name) {
        return -EINVAL;
    }
    struct page *page = rank_page();
    if (!page) {
        return 0;
    }
    rank_lock();
    int error = close_section(page, name);
    rank_unlock();
    return error;
}

int aimaster_report_error(const char *message, enum aimaster_verdict verdict)
{
    if (!message || !*message || (unsigned)verdict > AIMASTER_VERDICT_FATAL) {
        return -EINVAL;
    }
    struct page *page = rank_page();
    if (page) {
        progress_report_error(page, message, verdict);
    }
    return 0;
}

static int add_keyword(struct page *page, const char *keyword)
{
    uint32_t count = page->keyword_count;
    for (uint32_t i = 0; i < count && i < PAGE_KEYWORDS; i++) {
        if (strncmp(page->keywords[i], keyword, PAGE_KEYWORD_SIZE) == 0) {
            return 0;
        }
    }
    if (count >= PAGE_KEYWORDS) {
        return -ENOSPC;
    }
    copy_cut(page->keywords[count], PAGE_KEYWORD_SIZE, keyword);
    page->keyword_count = count + 1;
    return 0;
}

int aimaster_add_retryable_error(const char *keyword)
{
    if (!fits(keyword, PAGE_KEYWORD_SIZE)) {
        return -EINVAL;
    }
    struct page *page = rank_page();
    if (!page) {
        return 0;
    }
    rank_lock();
    int error = add_keyword(page, keyword);
    rank_unlock();
    return error;
}

int aimaster_set_hang_interval(uint64_t interval_ms)
{
    struct page *page = rank_page();
    if (page) {
        rank_lock();
        page->hang_interval_ms = interval_ms;
        rank_unlock();
    }
    return 0;
}

static int post_message(struct page *page, const char *text)
{
    uint32_t written = page->messages_written;
    if (written - page->messages_read >= PAGE_MESSAGES) {
        return -EAGAIN;
    }
    copy_cut(page->messages[written % PAGE_MESSAGES], PAGE_MESSAGE_SIZE, text);
    page->messages_written = written + 1;
    return 0;
}

int aimaster_message(const char *text)
{
    if (!text || !*text) {
        return -EINVAL;
    }
    struct page *page = rank_page();
    if (!page) {
        return 0;
    }
    rank_lock();
    int error = post_message(page, text);
    rank_unlock();
    return error;
}

int aimaster_should_stop(void)
{
    struct page *page = rank_page();
    if (!page) {
        return 0;
    }
    atomic_store_explicit(&page->polls_stop, 1, memory_order_relaxed);
    return page->stop_requested != 0;
}

void aimaster_shutdown(void)
{
    rank_shutdown();
    progress_watch_exit();
}

const char *aimaster_version(void)
{
    return AIMASTER_VERSION_TEXT;
}
