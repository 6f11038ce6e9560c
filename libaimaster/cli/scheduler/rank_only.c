/* Launchers whose variables give a rank but no count. */
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "cli/scheduler/internal.h"
#include "job/launchers.h"

static const struct rank_only_launcher {
    const char *name;
    const char *rank;       /* a variable, as is the next */
    const char *local_size; /* how many processes on this node */
    bool (*read_size)(struct launch_size *out);
} rows[] = {
    {"PALS", "PALS_RANKID", "PALS_LOCAL_SIZE", pals_read_size},
    {"PMIx", launchers[LAUNCHER_PMIX].rank, NULL, pmix_read_size},
};

/* Batch systems list an allocation's hosts in a file, with a host at the start of each line. */
static const char *const host_files[] = {"PBS_NODEFILE", "COBALT_NODEFILE", "LSB_DJOB_HOSTFILE",
                                         "PE_HOSTFILE"};
static const char *const node_counts[] = {"SLURM_JOB_NUM_NODES", "SLURM_NNODES", "PBS_NUM_NODES"};

static bool lists_several_hosts(const char *path)
{
    FILE *file = path ? fopen(path, "re") : NULL;
    if (!file) {
        return false;
    }
    char first[256] = "";
    char host[256];
    bool several = false;
    while (!several && fscanf(file, "%255s%*[^\n]", host) == 1) {
        several = *first && strcmp(host, first) != 0;
        TEXT_COPY(first, host);
    }
    fclose(file);
    return several;
}

/* The variable which shows that the allocation has several nodes, or NULL. */
static const char *sign_of_several_nodes(void)
{
    for (size_t i = 0; i < COUNT_OF(host_files); i++) {
        if (lists_several_hosts(variable_text(host_files[i]))) {
            return host_files[i];
        }
    }
    for (size_t i = 0; i < COUNT_OF(node_counts); i++) {
        if (variable_count(node_counts[i]) > 1) {
            return node_counts[i];
        }
    }
    return NULL;
}

static void take_size(const struct rank_only_launcher *launcher, const struct launch_size *size,
                      struct scheduler *out)
{
    if (size->nodes > 0 && size->nodes < size->processes) {
        out->count_error = error_of_several_on_a_node(
            alloc_printf("%s has started %d processes", launcher->name, size->processes));
        return;
    }
    out->nodes = size->processes;
    out->host = *size->first_host ? alloc_copy(size->first_host) : NULL;
    out->merges_output = true;
}

/* An allocation's size is no count, since a launch may use only part of it. */
static char *error_without_size(const struct rank_only_launcher *launcher, int rank)
{
    int local_size = variable_count(launcher->local_size);
    if (local_size > 1) {
        return error_of_several_on_a_node(
            alloc_printf("%s is %d", launcher->local_size, local_size));
    }
    if (rank > 0) {
        return error_of_missing_count(launcher->rank, rank);
    }
    const char *sign = sign_of_several_nodes();
    return sign ? alloc_printf("%s shows several nodes, but %s does not say on how many it has "
                               "started this; give --nnodes, or --nnodes 1 if this is a job of "
                               "its own",
                               sign, launcher->name)
                : NULL;
}

/* Slurm and the MPI launchers set these rank variables too. They are read before this file's
 * launchers, so if one is present here, it has shown a single node. */
static bool size_is_known_to_be_one(void)
{
    return variable_text("SLURM_STEP_ID") ||
           variable_count(launchers[LAUNCHER_OPEN_MPI].size) == 1 ||
           variable_count(launchers[LAUNCHER_PMI].size) == 1;
}

bool rank_only_read(struct scheduler *out, bool needs_count)
{
    for (const struct rank_only_launcher *row = rows; row < rows + COUNT_OF(rows); row++) {
        int rank = variable_count(row->rank);
        if (rank < 0 || size_is_known_to_be_one()) {
            continue;
        }
        out->name = row->name;
        out->rank = rank;
        struct launch_size size = {0};
        if (needs_count && row->read_size(&size)) {
            take_size(row, &size, out);
        } else {
            out->count_error = error_without_size(row, rank);
        }
        return true;
    }
    return false;
}
