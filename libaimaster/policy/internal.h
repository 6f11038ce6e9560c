/* What the files of policy/ ask of one another. */
#pragma once

#include <sys/param.h>

#include "policy/job.h"

#define EXIT_HANG 124

#define ROLL_CALL_MS 100

/* --job-hang-interval=auto has learned enough after so many steps, or beats. */
#define AUTO_STEPS 20
#define AUTO_BEATS 60
#define AUTO_FACTOR 3 /* times the longest gap between signs of progress */

/* What it allows where it has learned nothing. */
#define AUTO_CEILING_MS SECONDS(1800)

/* What has been said of a silence, so that it is said once. */
enum told { TOLD_HANG = 1, TOLD_EXIT_HANG = 2, TOLD_SOON = 4, TOLD_NO_STEPS = 8 };

/* job.c */
void job_push(struct job *job, struct action action);
void job_settle(struct job *job);
bool job_is_decided(const struct job *job);

/* node.c */
void node_add(struct job *job, struct node *node);
void node_remove(struct job *job, struct node *node);
void node_dismiss(struct job *job, const struct node *node, int exit_code, char *why);
void endpoint_copy(struct endpoint *to, const struct endpoint *from);
void nodes_tick(struct job *job);
void nodes_free(struct job *job);

/* A new string, as in "node 1 (gpu-07)". */
char *node_title(const struct job *job, const struct node *node);

/* seat.c */
void seats_make(struct job *job, const struct topology *topology);
void seat_take(struct job *job, struct seat *seat, struct node *node);
void seat_vacate(struct job *job, struct seat *seat);
void seat_update(struct job *job, struct seat *seat); /* after any change in its node */
void seats_fill(struct job *job);
void bench_remove(struct job *job, const struct node *node);
void seats_begin_round(struct job *job);
void seats_tell_vacancies(struct job *job);
void seats_note_incident(struct job *job, const struct incident *incident);
void seats_free(struct job *job);

void seat_give_way(struct job *job, struct seat *seat); /* to its successor */

/* The node that would take the seat now, or NULL. */
struct node *seat_successor(const struct job *job, const struct seat *seat);

/* Gives an unfit node's seat to a spare. Returns whether its instances can start now. */
bool seat_review(struct job *job, struct seat *seat);

/* A new string that names the vacant seats, or NULL if there is none. */
char *seats_vacancy(const struct job *job);

/* check.c */
void check_tick(struct job *job, struct node *node);

/* loss.c: each frees the node, unless it hosts the coordinator. */
void loss_of_node(struct job *job, struct node *node);
void loss_tick_eviction(struct job *job, struct node *node);

/* Whether a node that is overdue is waited for all the same, since losing it would fail a job
 * that may be training on. */
bool loss_can_wait(const struct job *job, const struct node *node);

/* If no node in the journal is left and new ones have come, the job is being run anew. */
void loss_of_last_life(struct job *job);

/* Whether a death at that time may yet turn out to be the echo of a node's loss. */
bool loss_may_explain(const struct job *job, uint64_t time_ms, bool victim);

/* instance.c */
struct instance *job_add(struct job *job, const char *role, int index);
void instance_place(struct instance *instance, struct node *host);
void instance_order(struct job *job, struct instance *instance, const struct node *to,
                    const char *why, bool repeated);
void instance_enter(struct job *job, struct instance *instance, enum instance_state state);
void instance_begin_attempt(struct job *job, struct instance *instance);
void instance_stop(struct job *job, struct instance *instance, int signal, uint64_t grace_ms,
                   const char *why);
void instances_give_grace(struct job *job); /* stops those that are live, for a restart */
void instance_revive(struct job *job, struct instance *instance, struct node *host);
void instance_mark_gone(struct job *job, struct instance *instance);
void instance_set_serving(struct job *job, struct instance *instance, bool serving);
bool instance_trains(const struct instance *instance);
struct culprit instance_as_culprit(const struct instance *instance, int rank);
void instance_free(struct instance *instance);

/* rank.c */
struct fault *fault_new(struct job *job, struct instance *instance, int rank, int exit_code,
                        const struct diagnosis *diagnosis);
void fault_clear(struct fault **fault);
void ranks_close(struct instance *instance);

/* The step that its ranks have got to, and whether that is the program's own number. */
uint64_t ranks_step(const struct instance *instance, bool *numbered);

/* Drops the faults of dead ranks that the instance has gone on without. */
void ranks_forget_outlived(struct instance *instance);

/* failure.c */
void failure_report(struct job *job, struct instance *instance, int exit_code,
                    const struct diagnosis *diagnosis);
void failure_suspect_victim(struct job *job);
void failure_warn_if_hidden(struct job *job, const struct instance *instance);
void failure_note_relaunch(struct job *job, const struct instance *instance);
void failure_tick(struct job *job);
void failure_conclude_now(struct job *job);
void failure_examined(struct job *job, struct finding *finding);
void failure_forget(struct job *job);
void failure_restart_victims(struct job *job);
const struct fault *failure_best_living(const struct job *job, const struct instance *only);

/* inquiry.c */
void inquiry_open(struct job *job, enum inquiry_phase phase, enum incident_kind kind,
                  struct instance *subject);
void inquiry_close(struct job *job);
void inquiry_tick(struct job *job);
void finding_free(struct finding *finding);

/* incident.c: each takes the incident's contents. `subject` is the instance to act on. */
void incident_decide(struct job *job, struct incident *incident, struct instance *subject);
void incident_record(struct job *job, struct incident *incident, enum remedy remedy, char *outcome);
void incident_adopt_finding(struct incident *incident, const struct finding *finding);
bool incident_would_end_job(struct job *job, const struct finding *hang);
void incidents_free(struct job *job);
int tally_count(struct job *job, const char *owner, const char *what);
struct tally *tally_find(struct job *job, const char *owner, const char *what); /* or makes it */

/* restart.c */
void restart_job(struct job *job, uint64_t grace_ms, const char *why);
void restart_instance(struct job *job, struct instance *instance, uint64_t grace_ms,
                      const char *why);
void restart_await_launcher(struct job *job);
void restart_from_nothing(struct job *job);
void restart_settle(struct job *job);
void restart_tick(struct job *job);
uint64_t restart_deadline(const struct job *job);

/* ending.c: takes `reason`. */
void ending_fail(struct job *job, int exit_code, char *reason);
void ending_settle(struct job *job);
void ending_linger(struct job *job, enum retries retries);

/* The most hopeful that any rank's launcher is. */
enum retries job_retries(const struct job *job);

/* silence.c */
void silence_reconsider(struct job *job); /* a deadline may have come nearer */
void silence_tick(struct job *job);
void silence_sampled(struct job *job);
void silence_examined(struct job *job, const struct inquiry *inquiry, struct finding *finding);

/* pause.c */
uint64_t pause_allowance(struct job *job, const struct finding *finding, uint64_t step);
void pause_note_hang(struct job *job, const struct finding *finding, uint64_t step);

/* guest.c */
void guest_ended(struct job *job, struct instance *instance, const struct rank *rank);
void guest_stepped(struct job *job, struct instance *instance);

/* straggler.c */
void straggler_tick(struct job *job);
