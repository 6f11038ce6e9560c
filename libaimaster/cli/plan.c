#include "cli/plan.h"

#include <arpa/inet.h>
#include <time.h>

#include "base/clock.h"
#include "base/self.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/roles.h"
#include "coordinator/report.h"
#include "coordinator/run_dir.h"
#include "wire/message.h"

#define DEFAULT_PORT 7070
#define EVERY_INTERFACE "0.0.0.0"
#define WAITING_TOLD_MS SECONDS(3)

/* Where no flag asked for several nodes, an error must say what did. Takes `error`. */
static char *name_the_source(const struct plan *plan, const struct options *options, char *error)
{
    if (options->nodes || !plan->scheduler.name) {
        return error;
    }
    char *text = alloc_printf("the environment shows %d nodes (%s); %s. With --nnodes 1, this "
                              "node is a job of its own",
                              plan->scheduler.nodes, plan->scheduler.name, error);
    free(error);
    return text;
}

static char *settle_nodes(struct plan *plan, struct options *options)
{
    struct scheduler *scheduler = &plan->scheduler;
    const char *error = scheduler->error ? scheduler->error
                        : options->nodes ? NULL
                                         : scheduler->count_error;
    if (error && options->nodes != 1) {
        return alloc_copy(error);
    }
    int nodes = options->nodes ? options->nodes : scheduler->nodes ? scheduler->nodes : 1;
    if (nodes > NODES_MAX) {
        return alloc_printf("a job has at most %d nodes, and %s gives it %d", NODES_MAX,
                            scheduler->name, nodes);
    }
    if (nodes == 1) {
        scheduler_free(scheduler);
        *scheduler = (struct scheduler){.rank = 0};
    }
    if (options->node_rank >= nodes && !options->spare) {
        return alloc_printf("--node-rank %d is not below --nnodes, which is %d; ranks start at 0, "
                            "and a node beyond them is a --spare",
                            options->node_rank, nodes);
    }
    int rank = options->node_rank >= 0 ? options->node_rank : scheduler->rank;
    if (rank < 0 && !options->spare) {
        return name_the_source(
            plan, options,
            alloc_printf("which of the %d nodes is this? Give --node-rank, or --spare", nodes));
    }
    plan->membership.rank = options->spare || rank >= nodes ? -1 : rank;
    options->topology.nodes = nodes;
    return NULL;
}

/* A TFJob has made the roles already, one for each pod. */
static void adopt_roles(struct plan *plan, struct options *options)
{
    struct topology *topology = &options->topology;
    const struct topology *given = &plan->scheduler.topology;
    if (topology->roles.count > 0 || options->processes ||
        topology_size(given) != topology->nodes) {
        return;
    }
    ARRAY_EACH (role, given->roles) {
        ARRAY_PUSH(topology->roles, *role);
    }
    topology->framework =
        topology->framework == FRAMEWORK_AUTO ? FRAMEWORK_TENSORFLOW : topology->framework;
    plan->membership.keeps_tf_config = true;
}

static bool is_numeric(const char *host)
{
    return host[0] == '[' || inet_pton(AF_INET, host, &(struct in_addr){0}) == 1;
}

static bool is_every_interface(const char *host)
{
    return strcmp(host, EVERY_INTERFACE) == 0 || strcmp(host, "[::]") == 0;
}

/* Node 0 never binds its own name: on Debian that is 127.0.1.1, and a new pod's does not resolve
 * yet. */
static char *settle_address(struct plan *plan, const struct options *options)
{
    bool alone = options->topology.nodes == 1 && plan->hosts;
    address_parse(options->listen ? options->listen : alone ? "127.0.0.1:0" : "*:0", &plan->bind);
    if (alone) {
        return NULL;
    }
    const char *master = getenv("MASTER_ADDR");
    char *named = trimmed(master ? master : "", master ? strlen(master) : 0);
    bool listed = !is_every_interface(plan->bind.host);
    TEXT_COPY(plan->address.host, listed                 ? plan->bind.host
                                  : plan->scheduler.host ? plan->scheduler.host
                                                         : named);
    free(named);
    const char *host = plan->address.host;
    if (!*host) {
        return options->run_dir
                   ? NULL
                   : name_the_source(
                         plan, options,
                         alloc_copy(
                             "where is node 0? Give every node --listen NODE0:PORT, or a --run-dir "
                             "that they share; or name a separate coordinator with --coordinator"));
    }
    if (!address_host_is_valid(host)) {
        return alloc_printf("'%s' is no name for node 0's host; give --listen NODE0:PORT", host);
    }
    if (!options->listen) {
        plan->bind.port = plan->scheduler.port ? plan->scheduler.port : DEFAULT_PORT;
    }
    plan->address.port = plan->bind.port;
    if (plan->bind.port == 0 && !options->run_dir) {
        return alloc_copy("the other nodes cannot know a free port; give --listen one, or a "
                          "--run-dir that they share");
    }
    if (address_host_is_loopback(host) && !listed && plan->hosts) {
        complain(0, alloc_printf("warning: node 0's host is given as %s, so only nodes on this "
                                 "machine can join; --listen NODE0:PORT outranks MASTER_ADDR",
                                 host));
    }
    if (address_host_is_loopback(host)) {
        TEXT_COPY(plan->bind.host, host);
    } else if (host[0] == '[' ? !listed : listed && !is_numeric(host)) {
        TEXT_COPY(plan->bind.host, host[0] == '[' ? "[::]" : EVERY_INTERFACE);
    }
    return NULL;
}

char *plan_make(struct plan *plan, struct options *options)
{
    *plan = (struct plan){0};
    const struct scheduler *scheduler = &plan->scheduler;
    scheduler_read(&plan->scheduler, !options->nodes);
    if (options->listen && options->coordinator) {
        return alloc_copy("give --listen or --coordinator, not both");
    }
    char *error = settle_nodes(plan, options);
    if (error) {
        return error;
    }
    adopt_roles(plan, options);
    struct membership *membership = &plan->membership;
    plan->hosts = membership->rank == 0 && !options->coordinator;
    plan->job_id = options->job_id ? options->job_id : scheduler->job_id;
    plan->run_dir = scheduler->run_name ? alloc_printf(RUN_DIRS "/%s", scheduler->run_name) : NULL;
    membership->job_id_given = options->job_id != NULL;
    bool has_peers = options->topology.nodes > 1 || options->listen || !plan->hosts;
    membership->sends_settings = has_peers && !membership->job_id_given;
    membership->started_ms = clock_monotonic_ms();
    membership->job_id = plan->job_id ? plan->job_id : "";
    membership->name = scheduler->node_name ? scheduler->node_name : self_node();
    membership->host = options->node_address ? options->node_address : "";
    if (membership->keeps_tf_config && scheduler->host) {
        membership->host = scheduler->host; /* any will do that a recreated pod has too */
    }
    membership->quiet = scheduler->merges_output && membership->rank != 0;
    membership->hint = !options->coordinator ? ", on node 0"
                       : options->topology.nodes > 1
                           ? "; `aimaster coordinator` starts one, or with "
                             "--listen in place of --coordinator node 0 does"
                           : "";
    if (strlen(membership->job_id) > JOB_ID_MAX) {
        return alloc_printf("--job-id has at most %d bytes", JOB_ID_MAX);
    }
    if (options->coordinator) {
        address_parse(options->coordinator, &plan->address);
    }
    error = roles_settle(options);
    return error || options->coordinator ? error : settle_address(plan, options);
}

void plan_free(struct plan *plan)
{
    scheduler_free(&plan->scheduler);
    free(plan->run_dir);
}

bool plan_read_address(const char *run_dir, struct address *out)
{
    char *error = NULL;
    json_t *report = run_dir_read_report(run_dir, &error);
    bool found = address_parse(report_field(report, "address"), out);
    json_decref(report);
    free(error);
    return found;
}

char *plan_find_coordinator(struct plan *plan, const struct options *options)
{
    if (plan->hosts || options->coordinator || (*plan->address.host && plan->address.port)) {
        return NULL;
    }
    uint64_t began_ms = clock_monotonic_ms();
    for (bool told = false; !run_dir_is_published(options->run_dir) ||
                            !plan_read_address(options->run_dir, &plan->address);) {
        uint64_t waited_ms = clock_monotonic_ms() - began_ms;
        if (waited_ms >= options->rules.restart_timeout_ms) {
            return alloc_printf("node 0 has not come to %s (--job-restart-timeout)",
                                options->run_dir);
        }
        if (!told && waited_ms >= WAITING_TOLD_MS) {
            told = true;
            complain(0, alloc_printf("waiting for node 0 to come to %s; if it is not shared, give "
                                     "--listen NODE0:PORT",
                                     options->run_dir));
        }
        nanosleep(&(struct timespec){.tv_nsec = TICK_MS * 1000000L}, NULL);
    }
    return NULL;
}

int plan_missed_status(const struct plan *plan, const struct options *options)
{
    const char *run_dir = options->run_dir ? options->run_dir : plan->run_dir;
    char *error = NULL;
    json_t *report = plan->membership.rank < 0 && run_dir && plan->job_id
                         ? run_dir_read_report(run_dir, &error)
                         : NULL;
    bool missed = report && report_is_final(report) &&
                  strcmp(report_field(report, "job_id"), plan->job_id) == 0;
    int status = missed ? (int)json_integer_value(json_object_get(report, "exit_code")) : -1;
    json_decref(report);
    free(error);
    return status;
}
