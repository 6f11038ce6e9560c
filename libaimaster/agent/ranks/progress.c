#include "agent/ranks/progress.h"

#include "agent/ranks/attached.h"

void progress_mark_at(struct attempt *attempt, enum hang_signal signal, uint64_t time_ms)
{
    struct progress *progress = &attempt->progress;
    if (attempt->agent->rules.hang_signals & signal && time_ms >= progress->any_ms) {
        progress->fresh = true;
        progress->any_ms = time_ms;
        if (signal == SIGNAL_STEPS || signal == SIGNAL_COLLECTIVES) {
            progress->step_ms = time_ms;
        }
    }
}

void progress_mark(struct attempt *attempt, enum hang_signal signal)
{
    progress_mark_at(attempt, signal, agent_now(attempt->agent));
}

void progress_reset_hang_clock(struct attempt *attempt)
{
    attempt->progress.fresh = true;
    attempt->progress.any_ms = attempt->progress.step_ms = agent_now(attempt->agent);
}

uint64_t progress_total_steps(const struct attempt *attempt)
{
    uint64_t steps = 0;
    const struct attached *attached;
    DL_FOREACH (attempt->attached, attached) {
        steps += attached->steps;
    }
    return steps;
}

const struct page_section *progress_open_section(const struct page *page)
{
    const struct page_section *latest = NULL;
    for (const struct page_section *section = page->sections;
         section < page->sections + PAGE_SECTIONS; section++) {
        if (section->order > (latest ? latest->order : 0)) {
            latest = section;
        }
    }
    return latest;
}
