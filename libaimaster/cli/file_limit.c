#include "cli/file_limit.h"

#include <sys/param.h>
#include <sys/resource.h>

#include "agent/launch/addresses.h"
#include "base/proc/file.h"
#include "wire/channel.h"

enum {
    /* Sockets, locks, the event loop, the GPU watcher, and files that are open for a moment. */
    AGENT_FILES = 40,
    COORDINATOR_FILES = 28,
    /* Two pipes, a log, the keeper's socket and a rank's pidfd. */
    INSTANCE_FILES = 5,
    /* A standby's pipes and import log. At a restart, the next standby's are open at the same time.
     */
    STANDBY_FILES = 14,
    /* The same for the process that standbys are forked from. */
    TEMPLATE_FILES = 9,
    /* A pipe for each stack collector that runs at once. */
    COLLECTORS_MAX = 32,
};

/* The descriptors that this process inherited. */
static size_t count_open_files(void)
{
    struct proc_numbers descriptors = proc_list("self/fd");
    free(descriptors.items);
    return descriptors.count;
}

/* A spare may get any node's instances, and node 0 has the most. */
static size_t count_instances(const struct topology *topology, int rank)
{
    struct assignments assignments = topology_assignments(topology, MAX(rank, 0));
    free(assignments.items);
    return assignments.count;
}

static size_t agent_files(const struct options *options, size_t instances)
{
    size_t warm = STANDBY_FILES + (options->fork_standbys ? TEMPLATE_FILES : 0);
    size_t each = INSTANCE_FILES + (options->warm_restart ? warm : 0);
    return AGENT_FILES + addresses_port_count(&options->topology) + instances * each +
           MIN(instances, COLLECTORS_MAX);
}

static char *refusal(rlim_t limit, size_t count, const char *what, size_t needed)
{
    return alloc_printf("the hard limit on open files is %llu, too low for %zu %s%s; raise it to "
                        "%zu or more (`ulimit -Hn` shows it)",
                        (unsigned long long)limit, count, what, count == 1 ? "" : "s", needed);
}

char *file_limit_check(const struct options *options, const struct node_config *node)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    size_t inherited = count_open_files();
    size_t nodes = (size_t)MAX(options->topology.nodes, 1);
    size_t instances = options->topology.nodes > 0
                           ? count_instances(&options->topology, node->membership.rank)
                           : 0;
    size_t agent = instances > 0 ? inherited + agent_files(options, instances) : 0;
    size_t coordinator =
        node->runs_coordinator ? inherited + COORDINATOR_FILES + CHANNEL_RESERVED_FILES + nodes : 0;
    if (MAX(agent, coordinator) <= limit.rlim_max) {
        return NULL;
    }
    return agent > coordinator ? refusal(limit.rlim_max, instances, "instance", agent)
                               : refusal(limit.rlim_max, nodes, "node", coordinator);
}
