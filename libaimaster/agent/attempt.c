#include "agent/attempt.h"

#include <string.h>

#include "base/text.h"
#include "wire/message.h"

struct attempt *attempt_new(struct agent *agent, enum origin origin, const char *instance,
                            uint64_t id)
{
    struct attempt *attempt = alloc(sizeof *attempt);
    attempt->agent = agent;
    attempt->origin = origin;
    attempt->id = id;
    attempt->keeper_socket = attempt->status = attempt->exit_code = -1;
    attempt->oom_kills = proc_oom_kills();
    TEXT_COPY(attempt->instance, instance);
    char *role = alloc_printf("%.*s", (int)strcspn(instance, "-"), instance);
    attempt->role = role_find(role);
    free(role);
    uint64_t now_ms = agent_now(agent);
    attempt->progress =
        (struct progress){.any_ms = now_ms, .step_ms = now_ms, .traffic_ms = now_ms};
    DL_APPEND(agent->attempts, attempt);
    return attempt;
}

struct attempt *attempt_find(struct agent *agent, const char *instance, uint64_t id)
{
    struct attempt *attempt;
    DL_FOREACH (agent->attempts, attempt) {
        if (attempt->id == id && strcmp(attempt->instance, instance) == 0) {
            return attempt;
        }
    }
    return NULL;
}

void attempt_post(struct attempt *attempt, Wire__Event *event, const struct diagnosis *diagnosis)
{
    Wire__Diagnosis wire;
    if (diagnosis) {
        wire = diagnosis_to_wire(diagnosis);
        event->diagnosis = &wire;
    }
    event->instance = attempt->instance;
    event->attempt_id = attempt->id;
    event->stop = attempt->ordered;
    agent_post(attempt->agent, event);
    event->diagnosis = NULL;
}

void attempts_check_logs(struct agent *agent)
{
    int error = writer_error(agent->launch.disk);
    bool gap = false;
    const struct attempt *attempt;
    DL_FOREACH (agent->attempts, attempt) {
        gap |= attempt->output && output_log_has_gap(attempt->output);
    }
    if ((error || gap) && !agent->launch.log_error_told) {
        agent->launch.log_error_told = true;
        console_say(agent->console, "warning: the logs in %s/logs are incomplete: %s",
                    agent->config->run_dir, error ? strerror(error) : "the disk does not answer");
    }
}
