/* Joining a job: what the agent says of itself, and the two answers. */
#include "agent/internal.h"
#include "base/text.h"
#include "settings/settings.h"
#include "wire/message.h"

static void send_hello(struct agent *agent, Wire__Hello *hello)
{
    hello->node = (char *)agent->config->membership.name;
    hello->last_event = outbox_last(&agent->outbox);
    channel_send(agent->channel, NULL, WIRE_MESSAGE(HELLO, hello, hello));
}

static void send_with_holdings(struct agent *agent, Wire__Hello *hello)
{
    ARRAY(Wire__Attempt *) holdings = {0};
    struct attempt *attempt;
    DL_FOREACH (agent->attempts, attempt) {
        Wire__Attempt *holding = alloc(sizeof *holding);
        wire__attempt__init(holding);
        holding->instance = attempt->instance;
        holding->attempt_id = attempt->token;
        holding->gone = attempt->gone;
        ARRAY_PUSH(holdings, holding);
    }
    hello->attempts = holdings.items;
    hello->n_attempts = holdings.count;
    send_hello(agent, hello);
    ARRAY_EACH (holding, holdings) {
        free(*holding);
    }
    free(holdings.items);
}

void greeting_send(struct agent *agent)
{
    const struct agent_config *config = agent->config;
    agent->greeting_ms = agent_now(agent);
    Wire__Hello hello = WIRE__HELLO__INIT;
    if (!config->command) {
        send_hello(agent, &hello);
        return;
    }
    struct wire_topology topology;
    Wire__Endpoint endpoint = WIRE__ENDPOINT__INIT;
    endpoint.hostname = (char *)config->membership.host;
    endpoint.ports = agent->ports.numbers;
    endpoint.n_ports = agent->ports.count;
    hello.topology = topology_to_wire(config->topology, &topology);
    hello.endpoint = &endpoint;
    hello.rank = config->membership.rank;
    hello.job_id = (char *)config->membership.job_id;
    hello.job_id_given = config->membership.job_id_given;
    hello.signal = agent->stop_signal;
    hello.run_id = agent->run_id;
    hello.command = command_hash(config->command);
    hello.logs = alloc_printf("%s/logs", config->run_dir);
    if (config->membership.sends_settings) {
        hello.settings = settings_read(config->command, &config->id, config->keys);
        hello.previous = agent->job_settings;
        hello.age_ms = clock_monotonic_ms() - config->membership.started_ms;
    }
    send_with_holdings(agent, &hello);
    settings_free(hello.settings);
    free(hello.logs);
}

static void replace_keywords(struct keywords *keywords, char **items, size_t count)
{
    ARRAY_EACH (keyword, *keywords) {
        free(*keyword);
    }
    free(keywords->items);
    *keywords = (struct keywords){0};
    for (size_t i = 0; i < count; i++) {
        ARRAY_PUSH(*keywords, alloc_copy(items[i]));
    }
}

void greeting_say_where(struct agent *agent)
{
    const struct agent_config *config = agent->config;
    if (agent->where_told) {
        return;
    }
    agent->where_told = true;
    if (config->start_coordinator) {
        console_say(agent->console, "run directory %s", config->run_dir);
    } else if (!config->membership.quiet) {
        console_say(agent->console, "%slogs in %s/logs; the report is with the coordinator at %s",
                    config->membership.rank < 0 ? "standing by as a spare; " : "", config->run_dir,
                    agent->address);
    }
}

void greeting_welcomed(struct agent *agent, const Wire__Welcome *welcome)
{
    if (welcome->settings) {
        settings_free(agent->job_settings);
        agent->job_settings = settings_copy(welcome->settings);
    }
    agent->hang_signals = welcome->hang_signals;
    agent->max_job_restarts = welcome->max_job_restarts;
    agent->shortest_interval_ms = welcome->shortest_interval_ms;
    agent->grace_ms = welcome->grace_ms;
    agent->restart_timeout_ms = welcome->restart_timeout_ms;
    agent->node_timeout_ms = welcome->node_timeout_ms;
    replace_keywords(&agent->retryable, welcome->retryable, welcome->n_retryable);
    replace_keywords(&agent->fatal, welcome->fatal, welcome->n_fatal);
    if (agent->config->start_coordinator || agent->config->membership.rank < 0) {
        greeting_say_where(agent); /* any other may yet be refused, for its rank */
    }
    if (!agent->linked) {
        members_announce_again(agent, agent->outbox.received, welcome->was_unknown);
    }
    outbox_take_ack(&agent->outbox, welcome->ack);
    agent->finished &= !welcome->was_unknown;
    agent->welcomed = agent->linked = true;
    free(agent->refusal);
    agent->refusal = NULL;
    members_poll(agent);
    link_send_heartbeat(agent, NULL, 0);
}

/* Nobody should train unprotected unawares. A job that runs is never ended for this. */
void greeting_refused(struct agent *agent, uint64_t token, const char *reason)
{
    char clean[1024];
    TEXT_COPY_CLEAN(clean, reason);
    char *why = alloc_printf("the coordinator at %s refuses %s: %s", agent->address,
                             agent->config->command ? "this node" : "it", clean);
    bool runs = false;
    struct attempt *attempt;
    DL_FOREACH (agent->attempts, attempt) {
        runs |= !attempt->gone;
    }
    if (agent->config->command && !runs) {
        console_say(agent->console, "%s", why);
        agent->orphaned = true;
        agent_exit(agent, EXIT_REFUSED);
    } else if (agent->config->command && !agent->refusal) {
        console_say(agent->console, "warning: %s; training goes on, but nothing is restarted", why);
    }
    DL_FOREACH (agent->attempts, attempt) {
        if (token && attempt->token == token && attempt->tenure == TENURE_GUEST &&
            !attempt->refused) {
            attempt->refused = true;
            member_tell(attempt->members, "runs unprotected", why);
        }
    }
    if (token) {
        free(why);
    } else {
        free(agent->refusal);
        agent->refusal = why;
        members_poll(agent);
    }
}

void greeting_free(struct agent *agent)
{
    replace_keywords(&agent->retryable, NULL, 0);
    replace_keywords(&agent->fatal, NULL, 0);
    settings_free(agent->job_settings);
    free(agent->refusal);
}
