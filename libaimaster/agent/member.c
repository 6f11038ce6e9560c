/* Watches the processes that have attached, and tells the coordinator what befalls them. */
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/internal.h"
#include "base/text.h"

#define SAME_LAUNCH_MS 200 /* ranks that wait while we start are all seen within this */

static const struct rate_limit message_limit = {.per_second = 10, .burst = 1000};

static void on_death(evutil_socket_t fd, short what, void *data)
{
    (void)fd, (void)what;
    members_poll(data);
}

void member_new(struct attempt *attempt, const struct identity *identity, pid_t pid,
                struct page *page, int stderr_fd)
{
    struct member *member = alloc(sizeof *member);
    *member = (struct member){.attempt = attempt,
                              .identity = *identity,
                              .process.pid = pid,
                              .page = page,
                              .attached_ms = agent_now(attempt->agent),
                              .pidfd = (int)syscall(SYS_pidfd_open, pid, 0),
                              .stderr_fd = stderr_fd};
    proc_read(pid, &member->process);
    outcome_note_attach(member);
    if (member->pidfd >= 0) {
        member->death =
            event_new(attempt->agent->base, member->pidfd, EV_READ, on_death, attempt->agent);
        event_add(member->death, NULL);
    }
    const struct member *other;
    DL_FOREACH (attempt->members, other) {
        bool same = other->identity.rank == identity->rank || attempt->tenure == TENURE_GUEST;
        member->helper |= same && !other->ended && !other->helper;
    }
    DL_APPEND(attempt->members, member);
    launcher_hold_note_attach(member);
    attempt->gone &= attempt->tenure == TENURE_OWN;
}

void member_close_files(struct member *member)
{
    if (member->pidfd >= 0) {
        event_free(member->death);
        close(member->pidfd);
    }
    if (member->stderr_fd >= 0) {
        close(member->stderr_fd);
    }
    member->pidfd = member->stderr_fd = -1;
}

void member_free(struct member *member)
{
    DL_DELETE(member->attempt->members, member);
    member_close_files(member);
    munmap(member->page, sizeof *member->page);
    free(member->program);
    free(member);
}

/* The descriptor is the host's, and may block: the line is short, and optional. */
void member_tell(struct member *member, const char *what, const char *why)
{
    struct pollfd room = {.fd = member->stderr_fd, .events = POLLOUT};
    if (member->stderr_fd >= 0 && poll(&room, 1, 0) == 1 && room.revents == POLLOUT) {
        char reason[1024];
        TEXT_COPY_CLEAN(reason, why);
        dprintf(member->stderr_fd, "aimaster: %s %s: %s\n", member->attempt->instance, what,
                reason);
    }
}

bool member_has_error(const struct member *member)
{
    return member->page->errors > 0 && member->page->error[0] &&
           member->page->error_steps == member->page->steps;
}

bool member_is_in_collective(const struct member *member)
{
    const struct page *page = member->page;
    for (uint32_t i = 0; i < page->collective_count && i < PAGE_COLLECTIVES; i++) {
        if (page->collectives[i].entered > page->collectives[i].left) {
            return true;
        }
    }
    return false;
}

static bool has_died(const struct member *member)
{
    if (member->pidfd < 0) {
        return !proc_is_alive(&member->process);
    }
    return poll(&(struct pollfd){.fd = member->pidfd, .events = POLLIN}, 1, 0) == 1;
}

static void announce(struct member *member)
{
    struct attempt *attempt = member->attempt;
    const struct identity *identity = &member->identity;
    member->announced = true;
    member->error_told = 0;
    attempt->progress.notable = true;
    if (attempt->tenure != TENURE_GUEST) {
        link_send_event(
            attempt, WIRE_EVENT(RANK_ATTACHED, .rank = identity->rank, .pid = member->process.pid),
            NULL);
        return;
    }
    Wire__ExternalRank guest = WIRE__EXTERNAL_RANK__INIT;
    guest.role = (char *)identity->role;
    guest.index = (uint32_t)identity->index;
    guest.rank = (uint32_t)identity->rank;
    guest.pid = member->process.pid;
    guest.attempt_id = attempt->token;
    guest.trainers = (uint32_t)identity->trainers;
    guest.retries = (Wire__ExternalRank__Retries)identity->retries;
    guest.again = member->known_before;
    guest.ended = member->known_before && member->ended;
    link_send_event(
        attempt, WIRE_EVENT(EXTERNAL_RANK, .external_rank = &guest, .time_ms = member->attached_ms),
        NULL);
    member->announcement = outbox_last(&attempt->agent->outbox);
}

void members_announce_again(struct agent *agent, uint64_t received, bool stranger)
{
    struct attempt *attempt;
    DL_FOREACH (agent->attempts, attempt) {
        bool again =
            attempt->tenure == TENURE_GUEST || (attempt->tenure == TENURE_REMOTE && stranger);
        struct member *member;
        DL_FOREACH (attempt->members, member) {
            member->known_before |=
                member->announced && member->announcement <= received && !attempt->refused;
            member->announced &= !again;
            /* What a stranger has yet to send is passed over, and only we know how this rank ended.
             */
            member->end_told &= !(stranger && attempt->tenure == TENURE_GUEST &&
                                  member->known_before && member->farewell > received);
        }
    }
}

static void pass_messages_on(struct member *member)
{
    struct agent *agent = member->attempt->agent;
    struct page *page = member->page;
    for (int i = 0; i < PAGE_MESSAGES && page->messages_read != page->messages_written; i++) {
        char text[PAGE_MESSAGE_SIZE];
        TEXT_COPY_CLEAN(text, page->messages[page->messages_read % PAGE_MESSAGES]);
        page->messages_read++;
        if (rate_allows(&agent->messages, message_limit, agent_now(agent))) {
            link_send_event(member->attempt, WIRE_EVENT(MESSAGE, .text = text), NULL);
        } else {
            agent->dropped_messages++;
        }
    }
}

static void tell_error(struct member *member)
{
    uint32_t error = member_has_error(member) ? member->page->errors : 0;
    if (error != member->error_told) {
        member->error_told = error;
        struct diagnosis diagnosis;
        if (error) {
            launcher_hold_begin(member);
            cause_of_member(member, &diagnosis);
        }
        link_send_event(member->attempt, WIRE_EVENT(RANK_RAISED, .rank = member->identity.rank),
                        error ? &diagnosis : NULL);
    }
}

static void tell_end(struct member *member)
{
    struct attempt *attempt = member->attempt;
    /* The instance's own first process needs no mark: its keeper has its status. */
    bool first = member->process.pid == attempt->pid;
    if (first && attempt->exit_code < 0) {
        return;
    }
    int exit_code = first ? attempt->exit_code : member_exit_code(member);
    struct diagnosis diagnosis = {.rank = -1};
    if (exit_code != 0 && !attempt->stopping) {
        cause_of_member(member, &diagnosis);
    }
    if (exit_code == 0 && !attempt->stopping) {
        outcome_warn_of_teardown(member);
    }
    member->end_told = true;
    link_send_heartbeat(attempt->agent, attempt, 0);
    link_send_event(attempt,
                    WIRE_EVENT(RANK_ENDED, .rank = member->identity.rank, .exit_code = exit_code,
                               .time_ms = member->ended_ms),
                    &diagnosis);
    member->farewell = outbox_last(&attempt->agent->outbox);
}

static void tell(struct member *member, bool errors)
{
    if (member->end_told) {
        return;
    }
    if (!member->announced && !member->helper) {
        announce(member);
    }
    pass_messages_on(member);
    if (member->helper) {
        member->end_told = member->ended;
    } else if (member->ended && errors == member_has_error(member)) {
        tell_end(member);
    } else if (errors && !member->ended && !member->attempt->stopping) {
        tell_error(member);
    }
}

/* A stray write has hit it, so nothing in it means anything. A blank one, with
 * the counters as they last were, takes its place: the process is still watched. */
static void check_page(struct member *member)
{
    struct page *page = member->page;
    bool flags_sound = (page->serving | page->finished | page->exited | page->polls_stop) <= 1;
    if (page->magic == PAGE_MAGIC && page->version == PAGE_VERSION && flags_sound) {
        member->step = page->step;
        return;
    }
    member->attempt->agent->dropped_pages++;
    if (mmap(page, sizeof *page, PROT_READ | PROT_WRITE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS,
             -1, 0) == MAP_FAILED) {
        abort();
    }
    page->magic = PAGE_MAGIC;
    page->version = PAGE_VERSION;
    page->step = member->step;
    page->steps = member->steps;
    page->activity = member->activity;
    page->collectives_left = member->collectives;
}

static void look(struct attempt *attempt, uint64_t lease_ms)
{
    const char *refusal = attempt->agent->refusal;
    if (refusal && attempt->members && !attempt->members->warned) {
        attempt->members->warned = true;
        member_tell(attempt->members, "runs unprotected", refusal);
    }
    bool alive = false;
    struct member *member;
    DL_FOREACH (attempt->members, member) {
        check_page(member);
        if (!member->ended && has_died(member)) {
            member->ended = true;
            launcher_hold_begin(member);
            member->ended_ms = agent_now(attempt->agent);
            member_close_files(member);
        }
        outcome_note_sigterm(member);
        member->page->lease_ms = lease_ms;
        alive |= !member->ended && !member->helper;
    }
    progress_read(attempt);
    if (attempt->tenure != TENURE_OWN) {
        attempt->alive_ms = attempt->gone ? attempt->alive_ms : agent_now(attempt->agent);
        attempt->gone = !alive;
    }
}

/* Whether it was there, as far as we can tell, before any death that has yet to be told. */
static bool is_of_the_same_launch(const struct agent *agent, const struct member *member,
                                  uint64_t death_ms)
{
    const struct attempt *earlier = agent->attempts;
    while (earlier && strcmp(earlier->instance, member->attempt->instance) != 0) {
        earlier = earlier->next;
    }
    return member->attached_ms < death_ms ||
           (earlier == member->attempt && member->attached_ms - death_ms < SAME_LAUNCH_MS);
}

/* A guest that is heard of only after its peer's death would pass for a rank of the next launch. */
static void announce_before_deaths(struct agent *agent)
{
    uint64_t death_ms = NEVER;
    struct attempt *attempt;
    DL_FOREACH (agent->attempts, attempt) {
        const struct member *member = attempt->tenure == TENURE_GUEST ? attempt->members : NULL;
        if (member && member->ended && !member->end_told && member->ended_ms < death_ms) {
            death_ms = member->ended_ms;
        }
    }
    DL_FOREACH (agent->attempts, attempt) {
        struct member *member = attempt->tenure == TENURE_GUEST ? attempt->members : NULL;
        if (member && !member->announced && !member->end_told &&
            is_of_the_same_launch(agent, member, death_ms)) {
            announce(member);
        }
    }
}

/* A rank that died with no word is told of before those that raised, which may
 * only be its victims. */
void members_poll(struct agent *agent)
{
    uint64_t lease_ms = clock_monotonic_ms() + PAGE_LEASE_MS;
    struct attempt *attempt;
    DL_FOREACH (agent->attempts, attempt) {
        look(attempt, lease_ms);
    }
    if (agent->welcomed) {
        announce_before_deaths(agent);
    }
    for (int errors = 0; errors < 2 && agent->welcomed; errors++) {
        DL_FOREACH (agent->attempts, attempt) {
            struct member *member;
            DL_FOREACH (attempt->members, member) {
                tell(member, errors);
            }
        }
    }
}
