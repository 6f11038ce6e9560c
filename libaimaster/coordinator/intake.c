/* An agent's words become the policy's events. */
#include <signal.h>

#include "base/text.h"
#include "coordinator/internal.h"
#include "wire/message.h"

/* A new string. A node on our own machine is reached as we are, which each peer knows best. */
static char *host_of_sender(const struct coordinator *self, const Wire__Endpoint *endpoint)
{
    if (*endpoint->hostname) {
        return alloc_copy(endpoint->hostname);
    }
    const char *seen = channel_sender(self->channel);
    seen += strncmp(seen, "::ffff:", strlen("::ffff:")) == 0 ? strlen("::ffff:") : 0;
    char *host = alloc_printf(strchr(seen, ':') ? "[%s]" : "%s", seen);
    if (address_host_is_loopback(host)) {
        *host = '\0';
    }
    return host;
}

struct node *intake_hello(struct coordinator *self, const struct node_id *from,
                          const Wire__Hello *hello, char **reason)
{
    struct topology topology = topology_from_wire(hello->topology);
    ARRAY(struct holding) holdings = {0};
    for (size_t i = 0; i < hello->n_attempts; i++) {
        const Wire__Attempt *held = hello->attempts[i];
        ARRAY_PUSH(holdings, (struct holding){.instance = held->instance,
                                              .token = held->attempt_id,
                                              .gone = held->gone});
    }
    const struct node_id *host = self->config->host;
    struct applicant applicant = {.id = *from,
                                  .name = hello->node,
                                  .logs = hello->logs,
                                  .job_id = hello->job_id,
                                  .job_id_given = hello->job_id_given,
                                  .command = hello->command,
                                  .run_id = hello->run_id,
                                  .topology = hello->topology ? &topology : NULL,
                                  .rank = hello->topology ? hello->rank : -1,
                                  .hosts = host && memcmp(host, from, sizeof *host) == 0,
                                  .signal = hello->signal,
                                  .last_event = hello->last_event,
                                  .holdings = holdings.items,
                                  .holding_count = holdings.count};
    if (hello->endpoint) {
        applicant.endpoint = (struct endpoint){host_of_sender(self, hello->endpoint),
                                               {hello->endpoint->ports, hello->endpoint->n_ports}};
    }
    struct node *node = job_join(self->job, &applicant, reason);
    free(applicant.endpoint.host);
    free(holdings.items);
    free(topology.roles.items);
    return node;
}

static void on_sample(struct job *job, const struct node *node, const Wire__Sample *wire)
{
    struct instance *instance = job_find_attempt(job, wire->instance, wire->attempt_id);
    if (!instance) {
        return;
    }
    for (size_t i = 0; i < wire->n_ranks; i++) {
        const Wire__RankSample *rank = wire->ranks[i];
        job_rank_sampled(instance, (int)rank->rank,
                         &(struct rank){.step = rank->step,
                                        .steps = rank->steps,
                                        .numbered = rank->numbered,
                                        .step_us = rank->step_us,
                                        .outside_us = rank->outside_us});
    }
    struct sample sample = {.fresh = wire->fresh,
                            .idle_ms = wire->idle_ms,
                            .step_idle_ms = wire->step_idle_ms,
                            .computing_idle_ms = wire->computing_idle_ms,
                            .steps = wire->steps,
                            .interval_ms = wire->interval_ms,
                            .section_ms = wire->section_ms,
                            .serving = wire->serving,
                            .finished = wire->finished,
                            .cpu_ms = wire->cpu_ms,
                            .memory_bytes = wire->memory_bytes};
    if (wire->section_ms) {
        TEXT_COPY_CLEAN(sample.section, wire->section);
    }
    if (instance->host == node) {
        job_instance_sampled(job, instance, &sample);
    } else if (!node->supervises && job->supervised) {
        job_instance_helped(job, instance, &sample);
    }
}

void intake_heartbeat(struct coordinator *self, struct node *node, const Wire__Heartbeat *heartbeat)
{
    ARRAY(struct holding) holdings = {0};
    for (size_t i = 0; i < heartbeat->n_samples; i++) {
        const Wire__Sample *sample = heartbeat->samples[i];
        if (sample->external == self->job->supervised) {
            continue; /* it is not of this job, and is left alone */
        }
        on_sample(self->job, node, sample);
        ARRAY_PUSH(holdings, (struct holding){.instance = sample->instance,
                                              .token = sample->attempt_id,
                                              .stopping = sample->stopping,
                                              .killing = sample->killing});
    }
    job_node_holds(self->job, node, heartbeat->last_event, holdings.items, holdings.count);
    free(holdings.items);
    struct gpu_reading readings[NODE_GPUS_MAX];
    for (size_t i = 0; i < heartbeat->n_gpus; i++) {
        const Wire__Gpu *gpu = heartbeat->gpus[i];
        readings[i] = (struct gpu_reading){gpu->index, gpu->utilization_percent, gpu->temperature_c,
                                           gpu->memory_used_bytes, gpu->memory_total_bytes};
    }
    node_set_gpus(node, readings, heartbeat->n_gpus);
}

static void on_guest(struct coordinator *self, struct node *node, const Wire__ExternalRank *wire)
{
    struct guest guest = {.role = wire->role,
                          .index = (int)wire->index,
                          .rank = (int)wire->rank,
                          .pid = wire->pid,
                          .token = wire->attempt_id,
                          .trainers = wire->trainers,
                          .retries = (enum retries)wire->retries,
                          .again = wire->again,
                          .ended = wire->ended,
                          .host = node};
    char *reason = NULL;
    switch (job_admit(self->job, &guest, &reason)) {
    case GUEST_ADMITTED:
        break;
    case GUEST_REFUSED:
        session_refuse(self, &node->id, wire->attempt_id, reason);
        break;
    case GUEST_ENDED: {
        Wire__Order order = WIRE__ORDER__INIT;
        order.instance = alloc_printf("%s-%u", wire->role, wire->index);
        order.attempt_id = wire->attempt_id;
        order.signal = SIGKILL;
        order.reason = reason;
        record_decision(self);
        dispatch_order(self, &node->id, &order);
        free(order.instance);
        break;
    }
    }
    free(reason);
}

static void on_attempts_event(struct coordinator *self, const struct node *node,
                              const Wire__Event *event)
{
    struct job *job = self->job;
    struct instance *instance = job_find_attempt(job, event->instance, event->attempt_id);
    if (!instance || (node->supervises && instance->host != node)) {
        return;
    }
    if (event->stop != WIRE__STOP__NOT_ORDERED) {
        job_instance_obeyed(job, instance, event->stop == WIRE__STOP__WITH_JOB);
    }
    struct diagnosis decoded;
    const struct diagnosis *diagnosis = NULL;
    /* A restart ends every instance, and cleaning all their texts would take long. */
    if (event->diagnosis && instance_is_live(instance)) {
        decoded = diagnosis_from_wire(event->diagnosis);
        diagnosis = &decoded;
    }
    bool parent = node->supervises;
    if (event->kind == WIRE__EVENT__KIND__STARTED && parent) {
        job_instance_started(job, instance, event->pid);
    } else if (event->kind == WIRE__EVENT__KIND__EXITED && parent) {
        job_instance_exited(job, instance, event->exit_code, diagnosis);
    } else if (event->kind == WIRE__EVENT__KIND__GONE && parent) {
        job_instance_gone(job, instance);
    } else if (event->kind == WIRE__EVENT__KIND__RANK_ATTACHED && job->supervised) {
        job_rank_attached(job, instance, event->rank, event->pid);
    } else if (event->kind == WIRE__EVENT__KIND__RANK_RAISED) {
        job_rank_raised(job, instance, event->rank, diagnosis);
    } else if (event->kind == WIRE__EVENT__KIND__RANK_ENDED) {
        job_rank_ended(job, instance, event->rank, event->exit_code, diagnosis);
    } else if (event->kind == WIRE__EVENT__KIND__FAULTED && diagnosis) {
        decoded.rank = event->rank;
        job_instance_faulted(job, instance, diagnosis);
    } else if (event->kind == WIRE__EVENT__KIND__MESSAGE) {
        char text[512];
        TEXT_COPY_CLEAN(text, event->text);
        announce_message(self, instance->name, text);
        monitor_message(self->monitor, instance->name, text);
    }
}

void intake_event(struct coordinator *self, struct node *node, const Wire__Event *event)
{
    switch (event->kind) {
    case WIRE__EVENT__KIND__EXTERNAL_RANK:
        on_guest(self, node, event->external_rank);
        break;
    case WIRE__EVENT__KIND__SAMPLED:
        on_sample(self->job, node, event->sample);
        break;
    case WIRE__EVENT__KIND__SIGNALLED:
        job_node_signalled(self->job, node, event->signal);
        break;
    case WIRE__EVENT__KIND__CHECKED: {
        char text[512];
        TEXT_COPY_CLEAN(text, event->text);
        job_node_checked(self->job, node, event->exit_code ? text : NULL);
        break;
    }
    case WIRE__EVENT__KIND__WARNING: {
        char text[4096];
        TEXT_COPY_CLEAN(text, event->text);
        job_notice(self->job, alloc_copy(text));
        break;
    }
    case WIRE__EVENT__KIND__DROPPED:
        if (event->pages > 0 && self->frame.dropped[DROP_PAGE] == 0) {
            char *text = alloc_printf("warning: a process on %s has written over the memory that "
                                      "it shares with us; its steps are no longer seen",
                                      node->name);
            announce_message(self, NULL, text);
            free(text);
        }
        record_drop(self, DROP_PAGE, event->pages);
        record_drop(self, DROP_TOO_FREQUENT, event->messages);
        break;
    default:
        on_attempts_event(self, node, event);
        break;
    }
}
