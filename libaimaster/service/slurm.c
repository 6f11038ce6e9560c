#include "service/slurm.h"

#include <string.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/text.h"
#include "job/rules.h"
#include "service/dlc.h"
#include "service/launch.h"
#include "service/progress.h"
#include "service/scripts.h"

#define SURVEY_MS SECONDS(2)
#define TRIAL_PATIENCE_MS SECONDS(3) /* the SDK waits 10 s for a reply */
#define SUBMISSIONS_AT_ONCE 16
#define FINAL_STATES                                                                               \
    "BOOT_FAIL,CANCELLED,COMPLETED,DEADLINE,FAILED,NODE_FAIL,OUT_OF_MEMORY,PREEMPTED,TIMEOUT"
#define GROUP_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.,-"

/* A job as squeue lists it. All is empty for one that it does not. */
struct listing {
    char number[32];
    char state[32];
    char reason[128];
};

/* What a look at all our jobs comes to. */
struct round {
    const struct errand *survey;
    json_t *listed; /* the rest of each line, by the job's name */
    json_t *to_cancel;
};

static bool is_group_name(const char *name)
{
    return *name && !name[strspn(name, GROUP_CHARACTERS)];
}

char *slurm_add_groups(struct queue *queue)
{
    char *error = NULL;
    for (size_t i = 0; i < queue->config->slurm_group_count && !error; i++) {
        const char *text = queue->config->slurm_groups[i];
        size_t length = strcspn(text, "=");
        const char *rest = text[length] ? text + length + 1 : text;
        char *id = trimmed(text, length);
        char *partition = trimmed(rest, strlen(rest));
        if (!is_group_name(id) || !is_group_name(partition) ||
            json_object_get(queue->partitions, id)) {
            error = alloc_printf("--slurm-group takes RESOURCE_ID=PARTITION or PARTITION, with "
                                 "each id once, not '%s'",
                                 text);
        }
        json_object_set_new(queue->partitions, id, json_string(partition));
        free(id);
        free(partition);
    }
    return error;
}

/* The nodes of an allocation are alike, so each is as large as the largest pod. */
static struct amounts node_size(const struct ticket *ticket, json_int_t *nodes)
{
    struct amounts node = {{[RESOURCE_CPU] = MILLICORES}};
    const json_t *role;
    DLC_EACH (role, json_object_get(ticket->plan, "roles")) {
        *nodes += dlc_integer(role, "count");
        for (enum resource resource = 0; resource < RESOURCES; resource++) {
            node.of[resource] = MAX(node.of[resource], amounts_of_pod(role).of[resource]);
        }
    }
    return node;
}

/* Nothing that the user has written is in this command, or in the script that sbatch makes of
 * it, which Slurm would search for options. `dir` is NULL for a trial. */
static json_t *sbatch_command(const struct ticket *ticket, const char *dir)
{
    json_int_t nodes = 0;
    struct amounts node = node_size(ticket, &nodes);
    json_int_t cpus = (node.of[RESOURCE_CPU] + MILLICORES - 1) / MILLICORES;
    char *line;
    size_t size;
    FILE *out = open_memstream(&line, &size);
    fprintf(out, "--wrap=exec srun --cpus-per-task=%lld --export=ALL /bin/sh", cpus);
    scripts_put_word(out, dir ? dir : "");
    fputs("/" SCRIPT_RUN " 2>>", out);
    scripts_put_word(out, dir ? dir : "");
    fputs("/" LAUNCH_CONSOLE, out);
    fclose(out);
    /* A job that Slurm put back in its queue would start twice. */
    json_t *command = json_pack("[s s+ s+ o s o s s s]", "sbatch", "--job-name=", ticket->id,
                                "--partition=", dlc_text(ticket->plan, "partition"),
                                json_sprintf("--nodes=%lld", nodes), "--ntasks-per-node=1",
                                json_sprintf("--cpus-per-task=%lld", cpus), "--no-requeue",
                                "--output=/dev/null", line);
    if (node.of[RESOURCE_MEMORY]) {
        json_array_append_new(command, json_sprintf("--mem=%lldM", node.of[RESOURCE_MEMORY]));
    }
    if (node.of[RESOURCE_GPU]) {
        json_array_append_new(command, json_sprintf("--gres=gpu:%lld", node.of[RESOURCE_GPU]));
    }
    free(line);
    return command;
}

char *slurm_objection(const struct ticket *ticket)
{
    json_t *command = sbatch_command(ticket, NULL);
    json_array_append_new(command, json_string("--test-only"));
    struct errand trial;
    errand_run(&trial, command, TRIAL_PATIENCE_MS);
    char *said = trimmed(trial.output, strlen(trial.output));
    char *objection = trial.status > 0 ? alloc_printf("the partition %s refuses the job: %s",
                                                      dlc_text(ticket->plan, "partition"), said)
                                       : NULL;
    free(said);
    errand_free(&trial);
    return objection;
}

static json_t *index_by_name(const char *output)
{
    json_t *listed = json_object();
    char *lines = alloc_copy(output);
    char *rest;
    for (char *line = strtok_r(lines, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        const char *name = strsep(&line, "|");
        json_object_set_new(listed, name, json_string(line));
    }
    free(lines);
    return listed;
}

static void follow_listed(struct ticket *ticket, const char *dir, struct round *round,
                          const struct listing *listing)
{
    if (ticket_has_status(ticket, "Stopping")) {
        if (strcmp(listing->state, "COMPLETING") != 0) {
            json_array_append_new(round->to_cancel, json_string(listing->number));
        }
    } else if (strcmp(listing->state, "PENDING") == 0) {
        char *message =
            alloc_printf("Slurm's job %s is pending (%s)", listing->number, listing->reason);
        ticket_set_status(ticket, "Queuing", "JobEnqueued", message);
        free(message);
    } else {
        ticket_follow(ticket, dir);
    }
}

/* Slurm's silence ends no job, but the report may. */
static void follow_unseen(struct ticket *ticket, const char *dir, const struct errand *survey)
{
    if (ticket_follow(ticket, dir)) {
        ticket_conclude(ticket, dir, "");
    } else if (!json_object_get(ticket->job, "GmtRunningTime") &&
               !ticket_has_status(ticket, "Stopping")) {
        char *message =
            alloc_printf("squeue fails: %.*s", (int)strcspn(survey->output, "\n"), survey->output);
        ticket_set_status(ticket, "Queuing", "JobEnqueued", message);
        free(message);
    }
}

static void follow_submitted(struct ticket *ticket, const char *dir, struct round *round)
{
    struct listing listing = {0};
    sscanf(dlc_text(round->listed, ticket->id), "%31[^|]|%31[^|]|%127[^\n]", listing.number,
           listing.state, listing.reason);
    if (round->survey->status != 0) {
        follow_unseen(ticket, dir, round->survey);
    } else if (!*listing.state) {
        ticket_conclude(ticket, dir, "Slurm has refused the job, or has forgotten it");
    } else if (!dlc_is_among(listing.state, FINAL_STATES)) {
        follow_listed(ticket, dir, round, &listing);
    } else if (strcmp(listing.state, "COMPLETED") != 0 || ticket_follow(ticket, dir)) {
        /* The last report of one that has completed may take a while to show over NFS. */
        char *loss = alloc_printf("Slurm's job %s has ended as %s", listing.number, listing.state);
        ticket_conclude(ticket, dir, loss);
        free(loss);
    }
}

/* Only a survey that begins after sbatch has exited is sure to show what that has done. */
static void submit(struct queue *queue, struct ticket *ticket, const char *dir, int *submissions)
{
    switch (launch_state(dir)) {
    case LAUNCH_NOT_BEGUN:
        if (++*submissions <= SUBMISSIONS_AT_ONCE && ticket_prepare(ticket, dir, queue->program)) {
            launch_begin(dir, sbatch_command(ticket, dir));
            queue->survey_due_ms = 0;
        }
        break;
    case LAUNCH_ALIVE:
        ++*submissions;
        break;
    case LAUNCH_OVER:
        json_object_set_new(ticket->plan, "submitted", json_true());
        ticket_set(ticket, "GmtSubmittedTime", dlc_time(time(NULL)));
        break;
    }
}

static bool is_submitted(const struct ticket *ticket)
{
    return json_object_get(ticket->plan, "submitted") != NULL;
}

static void begin_round(struct queue *queue)
{
    struct tickets tickets;
    store_in_phase(queue->store, TICKET_DELEGATED, &tickets);
    queue->survey_due_ms = clock_monotonic_ms() + SURVEY_MS;
    int submissions = 0;
    bool any = false;
    ARRAY_EACH (ticket, tickets) {
        if (!is_submitted(ticket)) {
            char *dir = queue_dir(queue, ticket);
            submit(queue, ticket, dir, &submissions);
            store_save(queue->store, ticket);
            free(dir);
        }
        any |= is_submitted(ticket);
    }
    if (any) {
        errand_start(&queue->survey, json_pack("[ssssss]", "squeue", "--me", "--all", "--noheader",
                                               "--states=all", "--format=%j|%i|%T|%r"));
    }
    tickets_free(&tickets);
}

static void end_round(struct queue *queue)
{
    struct round round = {&queue->survey, index_by_name(queue->survey.output),
                          json_pack("[s]", "scancel")};
    struct tickets tickets;
    store_in_phase(queue->store, TICKET_DELEGATED, &tickets);
    ARRAY_EACH (ticket, tickets) {
        if (is_submitted(ticket)) {
            char *dir = queue_dir(queue, ticket);
            follow_submitted(ticket, dir, &round);
            store_save(queue->store, ticket);
            free(dir);
        }
    }
    if (json_array_size(round.to_cancel) > 1 && !queue->cancellation.pid) {
        errand_free(&queue->cancellation);
        errand_start(&queue->cancellation, json_incref(round.to_cancel));
    }
    tickets_free(&tickets);
    json_decref(round.listed);
    json_decref(round.to_cancel);
    errand_free(&queue->survey);
}

void slurm_tick(struct queue *queue)
{
    if (queue->survey.output) {
        end_round(queue);
    }
    if (!queue->survey.pid && clock_monotonic_ms() >= queue->survey_due_ms) {
        begin_round(queue);
    }
}
