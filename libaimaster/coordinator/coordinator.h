/* The coordinator: carries out what policy/ decides. */
#pragma once

#include "coordinator/monitor/monitor.h"
#include "coordinator/run_dir.h"
#include "job/rules.h"
#include "wire/token.h"

struct coordinator_config {
    const struct rules *rules;
    const struct run_dir *run_dir;
    struct monitor_options monitor;
    int listener;
    const char *address;
    const struct keys *keys;
    const char *job_id; /* or NULL */

    /* The agent whose child it is, or NULL. That one shows its messages and takes the signals. */
    const struct node_id *host;
    const struct topology *topology; /* the host's, or NULL */
    uint64_t command;                /* a hash of the host's, or 0 */
    char *const *host_command; /* NULL unless the nodes' settings are compared with the host's */
    bool under_way;            /* the host's instances run, so only a whole journal will do */
};

/* Runs one job to its end, and returns its exit status; with a host, 0. If the journal
 * will not do, it says why and returns EXIT_REFUSED. */
int coordinator_run(const struct coordinator_config *config);

/* A new string that says why the directory's journal would be refused, or NULL. */
char *coordinator_check_journal(const struct run_dir *run_dir, const struct rules *rules);
