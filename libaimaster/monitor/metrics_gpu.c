/* The metrics of the nodes' GPUs. A reading that is unknown gets no series. */
#include <math.h>

#include "monitor/family.h"
#include "monitor/render.h"

enum quantity { UTILIZATION, MEMORY_USED, MEMORY_TOTAL, TEMPERATURE };
enum summary { EACH, SUM, MEAN, LEAST, MOST };

static const struct series {
    const char *name;
    enum quantity quantity;
    enum summary summary;
    const char *help;
} table[] = {
    {"gpu_utilization_ratio", UTILIZATION, MEAN, "The mean over the job's GPUs."},
    {"gpu_min_utilization_ratio", UTILIZATION, LEAST, "That of the idlest GPU."},
    {"gpu_memory_used_bytes", MEMORY_USED, SUM, "In use on all the job's GPUs."},
    {"gpu_memory_capacity_bytes", MEMORY_TOTAL, SUM, "What all the job's GPUs hold."},
    {"gpu_max_temperature_celsius", TEMPERATURE, MOST, "That of the hottest GPU."},
    {"node_gpu_utilization_ratio", UTILIZATION, EACH, "One GPU's utilization."},
    {"node_gpu_memory_used_bytes", MEMORY_USED, EACH, "One GPU's memory in use."},
    {"node_gpu_temperature_celsius", TEMPERATURE, EACH, "One GPU's temperature."},
};

static double read_of(const struct gpu_reading *gpu, enum quantity quantity)
{
    const double values[] = {(double)gpu->utilization_percent / 100, (double)gpu->memory_used_bytes,
                             (double)gpu->memory_total_bytes, (double)gpu->temperature_c};
    return values[quantity];
}

static void put_summary(const struct snapshot *snapshot, const struct series *series, FILE *out)
{
    double results[] = {[SUM] = 0, [LEAST] = INFINITY, [MOST] = 0};
    size_t known = 0;
    ARRAY_EACH (row, snapshot->gpus) {
        double value = read_of(&row->reading, series->quantity);
        if (value >= 0) {
            results[SUM] += value;
            results[MEAN] = results[SUM] / (double)++known;
            results[LEAST] = value < results[LEAST] ? value : results[LEAST];
            results[MOST] = value > results[MOST] ? value : results[MOST];
        }
    }
    struct family family = family_gauge(out, series->name, series->help);
    if (known > 0) {
        family_put(family, NULL, results[series->summary]);
    }
}

static void put_each(const struct snapshot *snapshot, const struct series *series, FILE *out)
{
    struct family family = family_gauge(out, series->name, series->help);
    ARRAY_EACH (row, snapshot->gpus) {
        char index[16];
        snprintf(index, sizeof index, "%d", (int)row->reading.index);
        double value = read_of(&row->reading, series->quantity);
        if (value >= 0) {
            family_put(family,
                       LABELS("node_name", snapshot->gpu_nodes.items[row->node].name, "gpu", index),
                       value);
        }
    }
}

void metrics_render_gpus(const struct snapshot *snapshot, FILE *out)
{
    family_put(family_gauge(out, "gpus", "GPUs of the job's nodes, less the spares."), NULL,
               (double)snapshot->gpus.count);
    for (const struct series *series = table; series < table + COUNT_OF(table); series++) {
        if (series->summary != EACH) {
            put_summary(snapshot, series, out);
        } else if (snapshot->config->options->per_rank_metrics) {
            put_each(snapshot, series, out);
        }
    }
}
