/* The signs of an attempt's progress, and the samples that carry them. */
#include "agent/internal.h"
#include "base/text.h"
#include "wire/message.h"

void progress_begin(struct attempt *attempt)
{
    uint64_t now_ms = agent_now(attempt->agent);
    attempt->progress =
        (struct progress){.any_ms = now_ms, .step_ms = now_ms, .traffic_ms = now_ms};
}

void progress_mark_at(struct attempt *attempt, enum hang_signal signal, uint64_t time_ms)
{
    struct progress *progress = &attempt->progress;
    if (attempt->agent->hang_signals & signal && time_ms >= progress->any_ms) {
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

void progress_excuse_silence(struct attempt *attempt)
{
    attempt->progress.fresh = true;
    attempt->progress.any_ms = attempt->progress.step_ms = agent_now(attempt->agent);
}

uint64_t progress_total_steps(const struct attempt *attempt)
{
    uint64_t steps = 0;
    const struct member *member;
    DL_FOREACH (attempt->members, member) {
        steps += member->steps;
    }
    return steps;
}

static bool advance(uint64_t *seen, uint64_t now)
{
    bool moved = *seen != now;
    *seen = now;
    return moved;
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

/* What the attempt's processes have said of how long it may be silent. */
struct allowance {
    uint64_t interval_ms;
    uint64_t section_ms;
    const char *section;
    bool serving;
    bool finished;
};

static uint64_t longer(uint64_t sound_ms, uint64_t untrusted_ms)
{
    uint64_t bounded_ms = untrusted_ms < DURATION_MAX_MS ? untrusted_ms : DURATION_MAX_MS;
    return bounded_ms > sound_ms ? bounded_ms : sound_ms;
}

static struct allowance read_allowance(const struct attempt *attempt)
{
    struct allowance allowance = {.section = ""};
    bool trains = false;
    const struct member *member;
    DL_FOREACH (attempt->members, member) {
        const struct page *page = member->page;
        if (!member->helper) {
            allowance.finished |=
                member->ended ? member_exit_code(member) == 0 : page->finished != 0;
        }
        if (member->ended) {
            continue;
        }
        allowance.serving |= page->serving != 0;
        trains |= !page->serving && !member->helper;
        allowance.interval_ms = longer(allowance.interval_ms, page->hang_interval_ms);
        const struct page_section *section = progress_open_section(page);
        if (section && section->timeout_ms > allowance.section_ms) {
            allowance.section_ms = longer(0, section->timeout_ms);
            allowance.section = section->name;
        }
    }
    allowance.serving &= !trains;
    return allowance;
}

void progress_read(struct attempt *attempt)
{
    struct progress *progress = &attempt->progress;
    bool any_stepped = false;
    struct member *member;
    DL_FOREACH (attempt->members, member) {
        bool stepped = advance(&member->steps, member->page->steps);
        any_stepped |= stepped;
        if (advance(&member->activity, member->page->activity) || stepped) {
            progress_mark(attempt, SIGNAL_STEPS);
            progress->step_position = progress->tick_position;
        }
        if (advance(&member->collectives, member->page->collectives_left)) {
            progress_mark(attempt, SIGNAL_COLLECTIVES);
        }
        progress->notable |= progress->steps == 0 && member->steps > 0;
        progress->steps = member->steps > progress->steps ? member->steps : progress->steps;
    }
    if (attempt->output) {
        progress->tick_position = output_position(attempt->output);
        chatter_note(attempt, any_stepped, output_take_news(attempt->output));
    }
    struct allowance now = read_allowance(attempt);
    const uint64_t terms[] = {now.interval_ms, now.section_ms, now.serving, now.finished};
    progress->notable |= advance(&progress->allowance_hash,
                                 text_hash(TEXT_HASH_START, (const char *)terms, sizeof terms));
}

static int ascending(const void *one, const void *other)
{
    return (*(const uint32_t *)one > *(const uint32_t *)other) -
           (*(const uint32_t *)one < *(const uint32_t *)other);
}

/* A median is blind to the odd checkpoint or evaluation. 0 until the ring is full. */
static uint64_t median_us(const _Atomic uint32_t ring[PAGE_STEP_TIMES])
{
    uint32_t times_us[PAGE_STEP_TIMES];
    for (size_t i = 0; i < PAGE_STEP_TIMES; i++) {
        times_us[i] = ring[i];
    }
    qsort(times_us, PAGE_STEP_TIMES, sizeof *times_us, ascending);
    return times_us[0] ? times_us[PAGE_STEP_TIMES / 2] : 0;
}

/* A rank's steps are its helper's if that is who does the training. */
static bool speaks_for_rank(const struct member *member)
{
    const struct member *other;
    DL_FOREACH (member->attempt->members, other) {
        if (member->helper && !other->helper && other->identity.rank == member->identity.rank) {
            return member->steps > other->steps;
        }
    }
    return !member->helper;
}

Wire__Sample *progress_sample(struct attempt *attempt)
{
    struct progress *progress = &attempt->progress;
    uint64_t now_ms = agent_now(attempt->agent);
    struct allowance allowance = read_allowance(attempt);
    Wire__Sample *sample = alloc(sizeof *sample);
    wire__sample__init(sample);
    sample->instance = attempt->instance;
    sample->attempt_id = attempt->token;
    sample->fresh = progress->fresh;
    sample->idle_ms = now_ms - progress->any_ms;
    sample->step_idle_ms = now_ms - progress->step_ms;
    sample->computing_idle_ms = progress->computing_ms ? now_ms - progress->computing_ms : NEVER;
    sample->steps = progress->steps;
    sample->interval_ms = allowance.interval_ms;
    sample->section_ms = allowance.section_ms;
    sample->section = alloc_printf("%.*s", PAGE_SECTION_NAME_SIZE - 1, allowance.section);
    sample->serving = allowance.serving;
    sample->finished = allowance.finished;
    sample->external = attempt->tenure == TENURE_GUEST;
    sample->stopping = attempt->stopping;
    sample->killing = attempt->killing;
    sample->cpu_ms = progress->cpu_ms;
    sample->memory_bytes = progress->memory_bytes;
    progress->fresh = progress->notable = false;

    ARRAY(Wire__RankSample *) ranks = {0};
    const struct member *member;
    DL_FOREACH (attempt->members, member) {
        if (speaks_for_rank(member)) {
            Wire__RankSample *rank = alloc(sizeof *rank);
            wire__rank_sample__init(rank);
            rank->rank = (uint32_t)member->identity.rank;
            rank->step = member->page->step;
            rank->steps = member->steps;
            rank->numbered = member->page->numbers_steps != 0;
            rank->step_us = median_us(member->page->step_us);
            rank->outside_us = median_us(member->page->outside_us);
            ARRAY_PUSH(ranks, rank);
        }
    }
    sample->ranks = ranks.items;
    sample->n_ranks = ranks.count;
    return sample;
}

void progress_sample_free(Wire__Sample *sample)
{
    for (size_t i = 0; i < sample->n_ranks; i++) {
        free(sample->ranks[i]);
    }
    free(sample->ranks);
    free(sample->section);
    free(sample);
}
