/* When the journal and the report are written. */
#include <sys/param.h>

#include "coordinator/internal.h"

#define JOURNAL_SOON_MS 50 /* after news that needed no decision */
#define JOURNAL_EVERY_MS SECONDS(30)
#define REPORT_SOON_MS 20
#define REPORT_EVERY_MS 500 /* for steps alone */

/* A chore takes no more than a twentieth of our time, and a fiftieth with no news. */
#define NEWS_COST_FACTOR 20
#define IDLE_COST_FACTOR 50

/* Past this cost, decisions' commits take half our time at most, and other chores give way to
 * a restart for a while. */
#define CHEAP_MS 10
#define GIVE_WAY_MS SECONDS(5)

static uint64_t give_way_until(const struct coordinator *self, const struct chore *chore)
{
    bool gives_way = chore->cost_ms > CHEAP_MS && job_status(self->job) == JOB_RESTARTING;
    return gives_way ? self->settled_ms + GIVE_WAY_MS : 0;
}

static uint64_t due(const struct coordinator *self, const struct chore *chore, uint64_t soon_ms,
                    uint64_t every_ms)
{
    uint64_t due_ms = chore->done_ms + MAX(every_ms, IDLE_COST_FACTOR * chore->cost_ms);
    if (chore->wanted_ms != NEVER) {
        due_ms =
            MAX(chore->wanted_ms + soon_ms, chore->done_ms + NEWS_COST_FACTOR * chore->cost_ms);
    }
    return MAX(due_ms, give_way_until(self, chore));
}

static uint64_t journal_due(const struct coordinator *self)
{
    const struct chore *commit = &self->commit;
    if (self->decided) {
        return commit->done_ms + (commit->cost_ms > CHEAP_MS ? commit->cost_ms : 0);
    }
    return due(self, commit, JOURNAL_SOON_MS,
               self->journal_failing ? SECONDS(1) : JOURNAL_EVERY_MS);
}

static uint64_t report_due(const struct coordinator *self)
{
    return due(self, &self->report, REPORT_SOON_MS, REPORT_EVERY_MS);
}

uint64_t record_deadline(const struct coordinator *self)
{
    return MIN(journal_due(self), self->decided ? NEVER : report_due(self));
}

/* By the processor's time: waiting for a slow disk is no reason to wait longer. */
static void chore_done(struct coordinator *self, struct chore *chore, uint64_t began_ms)
{
    *chore = (struct chore){.done_ms = awake_clock_read(&self->clock),
                            .cost_ms = clock_thread_ms() - began_ms,
                            .wanted_ms = NEVER};
}

void record_decision(struct coordinator *self)
{
    self->decided = true;
    channel_hold(self->channel);
}

void record_note_changes(struct coordinator *self)
{
    if (job_status(self->job) != JOB_RESTARTING) {
        self->settled_ms = self->job->now_ms;
    }
    if (self->output.changed) {
        self->output.changed = false;
        self->commit.wanted_ms = MIN(self->commit.wanted_ms, self->job->now_ms);
        self->report.wanted_ms = MIN(self->report.wanted_ms, self->job->now_ms);
    }
}

/* It waits for the next write: a stranger must not be able to keep the disk busy. */
void record_drop(struct coordinator *self, enum drop why, uint64_t count)
{
    self->frame.dropped[why] += count;
}

static void note_logs(struct coordinator *self)
{
    const struct job *job = self->job;
    const struct node *first =
        job->cluster.slots.count > 0 ? job->cluster.slots.items[0].node : NULL;
    if (first && !(self->frame.logs && strcmp(self->frame.logs, first->logs) == 0)) {
        free(self->frame.logs);
        self->frame.logs = alloc_copy(first->logs);
    }
}

void record_journal_if_due(struct coordinator *self)
{
    if (self->job->now_ms < journal_due(self)) {
        return;
    }
    uint64_t began_ms = clock_thread_ms();
    const char *trouble = journal_commit(self->journal, self->job, &self->frame);
    chore_done(self, &self->commit, began_ms);
    bool news = self->journal_failing != (trouble != NULL);
    self->journal_failing = trouble != NULL;
    self->decided = false;
    channel_release(self->channel);
    if (self->job->now_ms >= give_way_until(self, &self->commit)) {
        sessions_send_receipts(self);
    } else {
        self->commit.wanted_ms = self->job->now_ms; /* they would hold up the orders */
    }
    note_logs(self);
    if (news) {
        char *text = trouble ? alloc_printf("warning: cannot write %s/journal.db: %s; the job goes "
                                            "on, but might not survive its coordinator's death",
                                            self->frame.run_dir, trouble)
                             : alloc_copy("the journal can be written again");
        announce_message(self, NULL, text);
        free(text);
    }
}

static bool put_report(FILE *out, const void *data)
{
    const struct coordinator *self = data;
    return report_put(out, self->job, &self->frame);
}

void record_report(struct coordinator *self)
{
    uint64_t began_ms = clock_thread_ms();
    note_logs(self);
    /* An idle job leaves the disk alone, unless finding that out would double a large cost. */
    uint64_t hash = self->report.cost_ms > CHEAP_MS ? 0 : report_hash(self->job, &self->frame);
    int error = 0;
    if (!hash || hash != self->report_hash) {
        error = run_dir_put(self->config->run_dir, "report.json", put_report, self);
        self->frame.edition++;
    }
    self->report_hash = error ? 0 : hash;
    if (error && !self->disk_trouble_told && (self->console || self->sessions)) {
        self->disk_trouble_told = true;
        char *warning = alloc_printf("warning: cannot write %s/report.json: %s; the job goes on",
                                     self->frame.run_dir, strerror(error));
        announce(self, warning);
        free(warning);
    }
    chore_done(self, &self->report, began_ms);
}

void record_report_if_due(struct coordinator *self)
{
    if (self->job->now_ms >= report_due(self)) {
        record_report(self);
    }
}

void record_archive(struct coordinator *self)
{
    if (self->archived_at != job_incident_count(self->job)) {
        self->archived_at = job_incident_count(self->job);
        archive_take(&self->frame.archive, self->frame.run_dir, self->job);
    }
}
