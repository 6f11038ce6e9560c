#include "cli/site.h"

#include <signal.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/self.h"
#include "base/text.h"
#include "cli/commands.h"
#include "coordinator/coordinator.h"

/* Nodes that have outlived an earlier node 0 are still dialling the port that it picked. */
static void listen_as_before(struct site *site, struct address *bound)
{
    const struct options *options = site->options;
    struct address before;
    if (bound->port == 0 && options->topology.nodes > 1 && options->run_dir &&
        plan_read_address(options->run_dir, &before)) {
        struct address again = *bound;
        again.port = before.port;
        char *error = NULL;
        site->listener = address_listen(&again, &error);
        *bound = error ? *bound : again;
        free(error);
    }
}

/* With no room for a token anywhere, a job on loopback still runs, though no command can reach it.
 */
static bool find_keys(struct site *site, bool agent, char **error)
{
    if (!keys_find(&site->keys, site->run_dir.path, true, error) && agent &&
        !site->options->listen && site->options->topology.nodes == 1 && site->plan->hosts &&
        access(site->keys.source, F_OK) != 0) {
        complain(0, alloc_printf("warning: %s; no command can reach this job", *error));
        keys_invent(&site->keys);
        free(*error);
        *error = NULL;
    }
    return !*error;
}

static bool open_ports(struct site *site, char **error)
{
    const struct plan *plan = site->plan;
    struct address bound = plan->bind;
    listen_as_before(site, &bound);
    if (site->listener < 0 && (site->listener = address_listen(&bound, error)) < 0) {
        return false;
    }
    site->dial = bound;
    if (strcmp(bound.host, plan->bind.host) != 0) { /* every interface */
        TEXT_COPY(site->dial.host, plan->bind.host[0] == '[' ? "[::1]" : "127.0.0.1");
    }
    site->address = *plan->address.host ? plan->address : bound;
    site->address.port = bound.port;
    const char *http = site->options->http;
    return !http || (address_parse(http, &site->http) &&
                     (site->http_listener = address_listen(&site->http, error)) >= 0);
}

/* The ports come first, so that their refusal leaves no directory behind. */
bool site_claim(struct site *site, bool agent, char **error)
{
    const struct options *options = site->options;
    const struct plan *plan = site->plan;
    site->listener = site->http_listener = -1;
    site->address = site->dial = plan->address;
    struct run_dir_claim claim = {.coordinator = plan->hosts,
                                  .agent = agent,
                                  .shared = options->topology.nodes > 1 || options->spare};
    claim.shared |= agent && (options->listen || options->coordinator) &&
                    options->nodes == 1; /* it may have spares */
    if ((plan->hosts && !open_ports(site, error)) ||
        !run_dir_open(options->run_dir ? options->run_dir : plan->run_dir, claim, &site->run_dir,
                      error)) {
        return false;
    }
    *error =
        plan->hosts && agent ? coordinator_check_journal(&site->run_dir, &options->rules) : NULL;
    if (*error || !find_keys(site, agent, error)) {
        run_dir_close(&site->run_dir);
    }
    return !*error;
}

static int coordinate(struct site *site, const struct node_id *host, bool under_way)
{
    const struct options *options = site->options;
    char *address = address_text(&site->address);
    char *http = site->http_listener < 0 ? NULL : address_text(&site->http);
    int status = coordinator_run(&(struct coordinator_config){
        .rules = &options->rules,
        .run_dir = &site->run_dir,
        .monitor = {site->http_listener, http, options->on_event, options->per_rank_metrics},
        .listener = site->listener,
        .address = address,
        .keys = &site->keys,
        .job_id = host ? site->plan->membership.job_id : site->plan->job_id,
        .host = host,
        .topology = host ? &options->topology : NULL,
        .command = host ? command_hash(options->operands.items) : 0,
        .host_command = site->plan->membership.sends_settings ? options->operands.items : NULL,
        .under_way = under_way});
    free(address);
    free(http);
    return status;
}

int site_coordinate(struct site *site)
{
    return coordinate(site, NULL, false);
}

/* A copy of a keeper's socket would keep its instance alive past the agent. */
static void close_the_agents_files(const struct site *site)
{
    int lock = site->run_dir.locks[USER_COORDINATOR];
    int last = MAX(lock, MAX(site->listener, site->http_listener));
    for (int fd = STDERR_FILENO + 1; fd < last; fd++) {
        if (fd != lock && fd != site->listener && fd != site->http_listener) {
            close(fd);
        }
    }
    closefrom(last + 1);
}

/* The child has a session of its own, takes no signal, and dies with us. */
pid_t site_fork_coordinator(void *data, bool under_way)
{
    struct site *site = data;
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t parent = getpid();
    pid_t pid = fork();
    if (pid == 0) {
        setsid();
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        close_the_agents_files(site);
        self_retitle("aim-coordinator", site->run_dir.path);
        _exit(getppid() == parent ? coordinate(site, &site->host, under_way) : 1);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return pid;
}
