/* Answers the coordinator's request for evidence: counters and stacks. */
#include "agent/gpu/probe.h"
#include "agent/internal.h"
#include "agent/stacks/stacks.h"
#include "base/text.h"
#include "wire/evidence.h"

/* They take turns, since a process can have only one tracer. */
struct examination {
    struct examination *prev, *next;
    uint64_t id;
    char *instance;
    struct stacks_task *task;
};

static struct evidence_subject new_subject(const struct attempt *attempt)
{
    return (struct evidence_subject){
        .instance = alloc_copy(attempt->instance),
        .node = alloc_copy(attempt->agent->config->membership.name),
        .rank = -1,
        .serving = attempt->role->duty != DUTY_TRAIN,
        .last_line = attempt->output ? output_last_line(attempt->output) : NULL,
    };
}

static void add_process(struct evidence_subject *subject, pid_t pid)
{
    ARRAY_PUSH(subject->processes, (struct evidence_process){.pid = pid});
}

static bool is_rank(const struct attempt *attempt, pid_t pid)
{
    const struct member *member;
    DL_SEARCH_SCALAR(attempt->members, member, process.pid, pid);
    return member && !member->helper && !member->ended;
}

/* The descendants of `root`, less those that are, or are under, a rank. */
static void add_descendants(struct evidence_subject *subject, const struct attempt *attempt,
                            const struct processes *scan, pid_t root)
{
    struct processes tree = proc_tree(scan, root);
    ARRAY_EACH (process, tree) {
        bool ours = process->parent == root;
        ARRAY_EACH (taken, subject->processes) {
            ours |= taken->pid == process->parent;
        }
        if (ours && process->state != 'Z' && !is_rank(attempt, process->pid) &&
            !proc_is_our_helper(process->pid)) {
            add_process(subject, process->pid);
        }
    }
    free(tree.items);
}

static bool raised_in_a_call(const struct member *member)
{
    return member_is_in_collective(member) && member_has_error(member);
}

/* As when NCCL's watchdog has aborted it. */
static bool died_in_cuda(const struct member *member)
{
    return member->ended && !member->page->exited && probe_uses_nccl(member->page) &&
           probe_blocked_ms(&member->page->cuda) > 0;
}

/* A launcher ends all its ranks once one has timed out, and may be quicker than
 * we are. Such a rank is no victim: its counters say where it was while it lived. */
static bool was_cut_down(const struct member *member)
{
    bool peer_raised = false;
    const struct member *peer;
    DL_FOREACH (member->attempt->members, peer) {
        peer_raised |= raised_in_a_call(peer) || died_in_cuda(peer);
    }
    return peer_raised && !member->page->exited && !member_has_error(member) &&
           !died_in_cuda(member);
}

static enum subject_state state_of(const struct member *member)
{
    if (member->ended && !was_cut_down(member)) {
        return member_exit_code(member) == 0 ? SUBJECT_EXITED : SUBJECT_VICTIM;
    }
    if (member_has_error(member)) {
        struct diagnosis diagnosis;
        cause_of_member(member, &diagnosis);
        return diagnosis.blame == BLAME_VICTIM ? SUBJECT_VICTIM : SUBJECT_ALIVE;
    }
    return member->page->finished ? SUBJECT_FINISHED : SUBJECT_ALIVE;
}

static void add_counters(struct evidence_subject *subject, const struct page *page)
{
    for (uint32_t i = 0; i < page->collective_count && i < PAGE_COLLECTIVES; i++) {
        const struct page_collective *slot = &page->collectives[i];
        struct evidence_collective collective = {.group = slot->group,
                                                 .group_size = slot->group_size,
                                                 .peer = slot->peer,
                                                 .left = slot->left,
                                                 .entered = slot->entered,
                                                 .member = page->communicators[i].member,
                                                 .enqueues = page->communicators[i].enqueues};
        TEXT_COPY(collective.kind, slot->kind);
        ARRAY_PUSH(subject->collectives, collective);
    }
}

static void add_rank(struct evidence *evidence, const struct member *member,
                     const struct processes *scan)
{
    struct evidence_subject subject = new_subject(member->attempt);
    subject.rank = member->identity.rank;
    subject.world_size = member->identity.world_size;
    subject.pid = member->process.pid;
    subject.step = member->page->step;
    subject.attached = true;
    subject.stepped = member->steps > 0;
    subject.serving |= member->page->serving != 0;
    subject.state = state_of(member);
    const struct page_section *section = progress_open_section(member->page);
    if (section) {
        subject.section = alloc_printf("%.*s", PAGE_SECTION_NAME_SIZE - 1, section->name);
    }
    add_counters(&subject, member->page);
    subject.cuda = probe_evidence(&member->page->cuda, !member->ended);
    if (!member->ended) {
        add_process(&subject, subject.pid);
        add_descendants(&subject, member->attempt, scan, subject.pid);
    }
    ARRAY_PUSH(*evidence, subject);
}

/* A job of one instance whose ranks have all ended, as a sweep's trials do, is
 * stuck in what is left of it. Not so if they had peers: their counters then
 * still say who kept whom waiting. */
static bool has_outlived_ranks(const struct attempt *attempt)
{
    const struct member *member;
    DL_FOREACH (attempt->members, member) {
        if (!member->ended || member->identity.world_size > 1) {
            return false;
        }
    }
    return attempt->tenure == TENURE_OWN && attempt->exit_code < 0 && attempt->prev == attempt;
}

static void add_attempt(struct evidence *evidence, const struct attempt *attempt,
                        const struct processes *scan)
{
    size_t before = evidence->count;
    const struct member *member;
    DL_FOREACH (attempt->members, member) {
        if (!member->helper && !has_outlived_ranks(attempt)) {
            add_rank(evidence, member, scan);
        }
    }
    if (attempt->tenure != TENURE_OWN) {
        return;
    }
    struct evidence_subject rest = new_subject(attempt);
    rest.pid = attempt->pid;
    if (attempt->exit_code >= 0) {
        rest.state = attempt->exit_code == 0 ? SUBJECT_EXITED : SUBJECT_VICTIM;
    } else {
        add_descendants(&rest, attempt, scan, attempt->keeper);
    }
    if (evidence->count == before || rest.processes.count > 0) {
        ARRAY_PUSH(*evidence, rest);
    } else {
        evidence_subject_free(&rest);
    }
}

/* A process may have printed its last words and still not be gone. */
static void tell_printed_error(struct attempt *attempt)
{
    if (attempt->tenure == TENURE_OWN && attempt->exit_code < 0 && attempt->output) {
        struct diagnosis diagnosis;
        output_drain(attempt->output);
        cause_of_attempt(attempt, &diagnosis);
        if (diagnosis.found) {
            link_send_event(attempt, WIRE_EVENT(RANK_RAISED, .rank = -1), &diagnosis);
        }
    }
}

static void drop_first(struct agent *agent)
{
    struct examination *first = agent->examinations;
    DL_DELETE(agent->examinations, first);
    free(first->instance);
    free(first);
}

static void begin_first(struct agent *agent);

static bool is_tqdms_monitor(const struct evidence_thread *thread)
{
    bool found = false;
    ARRAY_EACH (frame, thread->python) {
        found |= strstr(evidence_text(frame->file), "tqdm/_monitor.py") != NULL;
    }
    return found;
}

/* Idle loader workers wake nobody, but any other child might. */
static enum blocked find_blocked(const struct evidence_subject *subject)
{
    const struct evidence_process *own = subject->processes.items;
    if (!subject->attached || !own) {
        return BLOCKED_NO;
    }
    ARRAY_EACH (child, subject->processes) {
        if (child != own && strcmp(evidence_text(child->name), LOADER_WORKER_NAME) != 0) {
            return BLOCKED_NO;
        }
    }
    struct processes threads = proc_threads(own->pid);
    bool all = threads.count > 0;
    ARRAY_EACH (thread, threads) {
        all &= proc_waits_without_timeout(own->pid, thread->pid);
    }
    free(threads.items);
    bool all_python = own->threads.count > 0 && own->threads.items[0].python.count > 0;
    ARRAY_EACH (thread, own->threads) {
        all_python &= !thread->python.count || is_tqdms_monitor(thread) ||
                      proc_waits_without_timeout(own->pid, thread->id);
    }
    return all ? BLOCKED_ALL_THREADS : all_python ? BLOCKED_PYTHON_THREADS : BLOCKED_NO;
}

/* A last sample goes first: progress made meanwhile means that it was no hang. */
static void on_stacks(struct evidence *evidence, void *data)
{
    struct agent *agent = data;
    members_poll(agent);
    link_send_heartbeat(agent, NULL, 0);
    struct attempt *attempt;
    DL_FOREACH (agent->attempts, attempt) {
        tell_printed_error(attempt);
    }
    link_flush(agent);
    ARRAY_EACH (subject, *evidence) {
        subject->blocked = find_blocked(subject);
    }
    Wire__Collected collected = WIRE__COLLECTED__INIT;
    collected.answers = agent->examinations->id;
    collected.evidence.data = evidence_pack(evidence, &collected.evidence.len);
    channel_send(agent->channel, NULL, WIRE_MESSAGE(COLLECTED, collected, &collected));
    free(collected.evidence.data);
    drop_first(agent);
    if (agent->examinations) {
        begin_first(agent);
    }
}

static void begin_first(struct agent *agent)
{
    struct examination *first = agent->examinations;
    members_poll(agent);
    struct processes scan = proc_scan();
    struct evidence evidence = {0};
    const struct attempt *attempt;
    DL_FOREACH (agent->attempts, attempt) {
        bool wanted = !*first->instance || strcmp(first->instance, attempt->instance) == 0;
        if (wanted && !attempt->refused) {
            add_attempt(&evidence, attempt, &scan);
        }
    }
    free(scan.items);
    first->task = stacks_take(agent->base, &evidence, STACKS_AGENT_TIMEOUT_MS, on_stacks, agent);
}

void examine(struct agent *agent, const Wire__Request *request)
{
    struct examination *examination = alloc(sizeof *examination);
    examination->id = request->id;
    examination->instance = alloc_copy(request->instance);
    DL_APPEND(agent->examinations, examination);
    if (agent->examinations == examination) {
        begin_first(agent);
    }
}

void examine_cancel(struct agent *agent)
{
    while (agent->examinations) {
        stacks_cancel(agent->examinations->task);
        drop_first(agent);
    }
}
