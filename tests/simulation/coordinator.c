/* Starts and kills the coordinator, and stands in for its journal and files. */
#include <signal.h>
#include <sys/wait.h>

#include "agent/local_coordinator.h"
#include "world.h"

#define PID 1
#define START_MS 50

static struct coordinator_process *const here = &world.coordinator;
static bool killed;

bool coordinator_process_is_up(void)
{
    return here->self && !killed;
}

TIMER_CALLBACK(on_start)
{
    here->due = true;
}

void coordinator_process_open(void)
{
    timer_set(&here->start, &world.world_loop, on_start, NULL);
    here->due = !world.scenario->on_node_0;
    here->event_log = json_array();
}

pid_t coordinator_process_fork(void *machine, bool under_way)
{
    here->parent = machine;
    here->under_way = under_way;
    timer_arm(&here->start, world.now_ms + world_draw(1, START_MS));
    return PID;
}

void coordinator_process_kill(void)
{
    if (coordinator_process_is_up()) {
        world_tell(DETAIL_STORY, "the coordinator dies");
        killed = here->loop.broken = true;
    }
}

/* At the job's end, it is given the time to tell the other nodes. */
void coordinator_process_orphan(const struct machine *machine)
{
    if (machine != here->parent) {
        return;
    }
    timer_disarm(&here->start);
    if (machine->agent.job.finish == FINISH_JOB) {
        world_end_soon();
    } else {
        coordinator_process_kill();
    }
    if (here->reported) {
        world_end_soon(); /* `aimaster run` refuses a directory with a final report */
    }
}

static void follow_up(int exit_code)
{
    ARRAY_EACH (machine, world.machines) {
        network_break(*machine, !killed);
    }
    if (here->parent && here->parent->up) {
        local_coordinator_reap(&here->parent->agent, PID,
                               killed ? SIGKILL : W_EXITCODE(exit_code, 0));
    } else if (!here->parent && killed) {
        timer_arm(&here->start, world.now_ms + here->outage_ms);
    }
    if (!killed) {
        world_end_soon();
    }
}

void coordinator_process_run(void)
{
    here->due = killed = here->journal_lacks_decision = false;
    here->loop = (struct event_base){0};
    if (here->under_way && here->journal_parent != here->parent && world.checks.decision_lost) {
        world_tell(DETAIL_STORY, "the journal does not hold the job, which goes on unwatched");
        world.end_ms = world.now_ms;
        return;
    }
    struct run_dir run_dir = {.path = "run"};
    int exit_code = coordinator_run(
        &(struct coordinator_config){.rules = &world.options.rules,
                                     .run_dir = &run_dir,
                                     .monitor.listener = -1,
                                     .address = "coordinator:1",
                                     .parent = here->parent ? &here->parent->config.id : NULL,
                                     .under_way = here->under_way});
    if (!here->self) {
        world_fail("snapshot: the coordinator refuses its own journal");
    }
    here->self = NULL;
    world.checks.decision_lost |= here->journal_lacks_decision;
    if (!world_is_over()) {
        follow_up(exit_code);
    }
}

void coordinator_process_close(void)
{
    ARRAY_EACH (incident, here->incidents) {
        free(incident->data);
    }
    free(here->incidents.items);
    free(here->journal.data);
    json_decref(here->event_log);
}

enum journal_reading journal_restore(struct journal *journal, struct job *job,
                                     struct report_frame *frame, const struct node_id *parent,
                                     char **error)
{
    (void)journal, (void)frame;
    if (!here->journal.data) {
        return JOURNAL_EMPTY;
    }
    bool sound = snapshot_restore_job(job, here->journal, parent);
    ARRAY_EACH (incident, here->incidents) {
        sound = sound && snapshot_restore_incident(job, *incident);
    }
    *error = sound ? NULL : alloc_copy("the snapshot makes no sense");
    return sound ? JOURNAL_RESTORED : JOURNAL_REFUSED;
}

static void die_if_planned(enum fault_kind planned_death)
{
    if (here->planned_death == planned_death && here->self->decided) {
        here->planned_death = FAULT_NONE;
        coordinator_process_kill();
    }
}

/* A coordinator that is killed here still finishes its turn, but all that it does is discarded. */
const char *journal_commit(struct journal *journal, const struct job *job,
                           const struct report_frame *frame)
{
    (void)journal, (void)frame;
    die_if_planned(FAULT_DIES_BEFORE_COMMIT);
    here->busy_ms += world.scenario->commit_ms;
    if (killed || world.now_ms < here->journal_fails_until_ms) {
        here->journal_lacks_decision |= here->self->decided && !killed;
        return "disk I/O error";
    }
    free(here->journal.data);
    here->journal = snapshot_of_job(job);
    while (here->incidents.count < job->incidents.count) {
        struct bytes incident = snapshot_of_incident(&job->incidents.items[here->incidents.count]);
        roundtrip_incident(&job->incidents.items[here->incidents.count], incident);
        ARRAY_PUSH(here->incidents, incident);
    }
    bool has_parent = here->parent && job_find_node(here->self->job, &here->parent->config.id);
    here->journal_parent = has_parent ? here->parent : NULL;
    here->journal_lacks_decision = false;
    roundtrip_job(job, here->journal);
    check_commit(job);
    die_if_planned(FAULT_DIES_AFTER_COMMIT);
    return NULL;
}

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

int run_dir_write(const struct run_dir *dir, const char *name, const char *text)
{
    return 0;
}

int run_dir_put(const struct run_dir *dir, const char *name,
                bool (*put)(FILE *out, const void *data), const void *data)
{
    return 0;
}

struct journal *journal_open(const char *run_dir)
{
    return NULL;
}

struct console *console_new(void)
{
    return (struct console *)here;
}

/* clang-format off */
void archive_take(struct archive *archive, const char *run_dir, struct job *job) {}
size_t archive_left_out(const struct archive *archive, const struct job *job) { return 0; }
bool archive_each(const struct archive *archive, const struct job *job, archive_visitor *visit,
                  void *data) { return true; }
void archive_close(struct archive *archive) {}
void journal_close(struct journal *journal) {}
void run_dir_mark_finished(const struct run_dir *dir) {}
void run_dir_release_reserve(const struct run_dir *dir) {}
void run_dir_publish(const struct run_dir *dir) {}
void console_free(struct console *console) {}
/* clang-format on */
/* NOLINTEND(misc-unused-parameters) */
