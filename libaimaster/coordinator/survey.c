/* Gathers counters and stacks from every agent, and has them judged. */
#include <stdio.h>
#include <utlist.h>

#include "base/text.h"
#include "coordinator/internal.h"
#include "diagnosis/hang/hang.h"
#include "wire/evidence.h"

struct survey {
    struct survey *prev, *next;
    uint64_t id;
    uint64_t deadline_ms;
    size_t owed;
    struct evidence evidence;
    struct node_id client; /* all zeros if the policy asked */
    uint64_t collection;
    enum hang_kind kind;
};

static struct stack_diagnosis *judge(struct job *job, const struct survey *survey)
{
    struct hang_diagnosis judged;
    hang_diagnose(&survey->evidence, survey->kind, &judged);
    struct stack_diagnosis *finding = alloc(sizeof *finding);
    ARRAY_EACH (named, judged.culprits) {
        const struct evidence_subject *subject = &survey->evidence.items[named->subject];
        const struct instance *instance = job_find(job, evidence_text(subject->instance));
        if (instance) {
            struct culprit culprit = {.rank = named->rank, .attempt = instance->attempt};
            TEXT_COPY(culprit.instance, instance->name);
            TEXT_COPY(culprit.node, evidence_text(subject->node));
            ARRAY_PUSH(finding->culprits, culprit);
        }
    }
    TEXT_COPY(finding->category, judged.category);
    TEXT_COPY(finding->fingerprint, judged.fingerprint);
    TEXT_COPY(finding->location, judged.location);
    finding->program_at_fault = judged.uneven_inputs;
    finding->stall = judged.stall;
    finding->summary = alloc_copy(evidence_text(judged.summary));
    FILE *details = open_memstream(&finding->details, &(size_t){0});
    ARRAY_EACH (line, judged.details) {
        fprintf(details, "%s%s", line == judged.details.items ? "" : "\n", *line);
    }
    fclose(details);
    hang_diagnosis_free(&judged);
    return finding;
}

static void conclude(struct coordinator *self, struct survey *survey)
{
    if (survey->client.bytes[0]) {
        char *stacks = hang_render_stacks(&survey->evidence);
        query_reply(self, &survey->client, true, stacks);
        free(stacks);
    } else if (self->job->collection.id == survey->collection) {
        coordinator_step(
            self, JOB_INPUT(STACKS, .id = survey->collection, .stacks = judge(self->job, survey)));
        evidence_free(&self->examined);
        evidence_merge(&self->examined, &survey->evidence);
    }
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the list holds `survey` */
    DL_DELETE(self->surveys, survey);
    evidence_free(&survey->evidence);
    free(survey);
}

void survey_begin(struct coordinator *self, const struct action *action,
                  const struct node_id *client)
{
    static const enum hang_kind kinds[] = {[INCIDENT_FAILURE] = HANG_ONLY_VICTIMS,
                                           [INCIDENT_HANG] = HANG_NO_PROGRESS,
                                           [INCIDENT_EXIT_HANG] = HANG_AT_EXIT,
                                           [INCIDENT_NODE_LOST] = HANG_NO_PROGRESS};
    struct survey *survey = alloc(sizeof *survey);
    *survey = (struct survey){.id = ++self->survey_count,
                              .deadline_ms = self->job->now_ms + STACKS_COORDINATOR_TIMEOUT_MS,
                              .client = client ? *client : (struct node_id){{0}},
                              .collection = action->id,
                              .kind = kinds[self->job->collection.kind]};
    DL_APPEND(self->surveys, survey);
    Wire__Request request = WIRE__REQUEST__INIT;
    request.id = survey->id;
    request.instance = action->instance ? action->instance->name : "";
    for (const struct session *session = self->sessions; session; session = session->hh.next) {
        const struct node *node = job_find_node(self->job, &session->id);
        /* Under preload only, a node whose ranks have all died still has their counters. */
        if (node && node->state != NODE_SUSPECT && (node->slot || !node->supervises)) {
            survey->owed++;
            channel_send(self->channel, &session->id, WIRE_MESSAGE(COLLECT, collect, &request));
        }
    }
}

void survey_collected(struct coordinator *self, const Wire__Collected *collected)
{
    struct survey *survey;
    DL_SEARCH_SCALAR(self->surveys, survey, id, collected->answers);
    if (!survey) {
        return;
    }
    struct evidence evidence = {0};
    if (evidence_unpack(collected->evidence.data, collected->evidence.len, &evidence)) {
        evidence_merge(&survey->evidence, &evidence);
    }
    if (survey->owed > 0 && --survey->owed == 0) {
        conclude(self, survey);
    }
}

void surveys_tick(struct coordinator *self)
{
    struct survey *survey;
    struct survey *next;
    DL_FOREACH_SAFE (self->surveys, survey, next) {
        if (survey->owed == 0 || self->job->now_ms >= survey->deadline_ms) {
            conclude(self, survey);
        }
    }
}

void surveys_free(struct coordinator *self)
{
    struct survey *survey;
    struct survey *next;
    DL_FOREACH_SAFE (self->surveys, survey, next) {
        evidence_free(&survey->evidence);
        free(survey);
    }
    evidence_free(&self->examined);
}
