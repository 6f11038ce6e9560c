#include "service/resources.h"

#include <ctype.h>
#include <string.h>

#include "base/alloc.h"
#include "base/text.h"
#include "job/rules.h"
#include "service/dlc.h"
#include "service/errand.h"

#define MIB (1024.0 * 1024)
#define DRIVER_PATIENCE_MS SECONDS(60)

static const struct {
    const char *name;
    const char *expectation;
    const char *shown_unit;
    double shown_size;
    double most;
} kinds[] = {
    [RESOURCE_CPU] = {"cpu", "a number of CPUs, such as 2 or 500m", "CPUs", MILLICORES, 1e9},
    [RESOURCE_MEMORY] = {"memory", "a size with its unit, such as 4Gi or 512Mi", "GiB of memory",
                         MIB_PER_GIB, 1e12},
    [RESOURCE_GPU] = {"gpu", "a whole number of GPUs, up to 1024", "GPUs", 1, 1024},
};

static const struct {
    enum resource resource;
    const char *names;
    double size;
} units[] = {
    {RESOURCE_CPU, "m", 1},
    {RESOURCE_MEMORY, "Ki,KiB", 1.0 / 1024},
    {RESOURCE_MEMORY, "Mi,MiB", 1},
    {RESOURCE_MEMORY, "Gi,GiB", MIB_PER_GIB},
    {RESOURCE_MEMORY, "Ti,TiB", MIB},
    {RESOURCE_MEMORY, "K,KB", 1e3 / MIB},
    {RESOURCE_MEMORY, "M,MB", 1e6 / MIB},
    {RESOURCE_MEMORY, "G,GB", 1e9 / MIB},
    {RESOURCE_MEMORY, "T,TB", 1e12 / MIB},
};

const char *resource_name(enum resource resource)
{
    return kinds[resource].name;
}

/* Negative for one that is not known. A bare size might be in bytes or in GiB. */
static double unit_size(enum resource resource, const char *unit)
{
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        if (units[i].resource == resource && dlc_is_among(unit, units[i].names)) {
            return units[i].size;
        }
    }
    return *unit || resource == RESOURCE_MEMORY ? -1 : kinds[resource].shown_size;
}

const char *resource_parse(enum resource resource, const char *text, json_int_t *out)
{
    char *end;
    double number = strtod(text, &end);
    char *unit = trimmed(end, strlen(end));
    double amount = number * unit_size(resource, unit);
    free(unit);
    if (end == text || !(number >= 0 && amount >= 0 && amount <= kinds[resource].most)) {
        return kinds[resource].expectation;
    }
    *out = (json_int_t)amount;
    if (resource == RESOURCE_GPU && (double)*out != amount) {
        return kinds[resource].expectation;
    }
    *out += amount - (double)*out >= 0.5;
    return NULL;
}

struct amounts amounts_of_pod(const json_t *role)
{
    struct amounts pod;
    for (enum resource resource = 0; resource < RESOURCES; resource++) {
        pod.of[resource] = dlc_integer(role, kinds[resource].name);
    }
    return pod;
}

struct amounts amounts_of_job(const struct ticket *ticket)
{
    struct amounts sum = {0};
    const json_t *role;
    DLC_EACH (role, json_object_get(ticket->plan, "roles")) {
        for (enum resource resource = 0; resource < RESOURCES; resource++) {
            sum.of[resource] += dlc_integer(role, "count") * amounts_of_pod(role).of[resource];
        }
    }
    return sum;
}

enum resource amounts_lack(const struct amounts *there, const struct amounts *wanted)
{
    enum resource resource = 0;
    while (resource < RESOURCES &&
           (there->of[resource] == UNCOUNTED || there->of[resource] >= wanted->of[resource])) {
        resource++;
    }
    return resource;
}

void amounts_take(struct amounts *there, const struct amounts *wanted)
{
    for (enum resource resource = 0; resource < RESOURCES; resource++) {
        json_int_t *left = &there->of[resource];
        if (*left != UNCOUNTED) {
            *left = *left > wanted->of[resource] ? *left - wanted->of[resource] : 0;
        }
    }
}

static char *parse_limit(struct amounts *limit, const char *item)
{
    size_t length = strcspn(item, "=");
    char *name = trimmed(item, length);
    enum resource resource = 0;
    while (resource < RESOURCES && strcasecmp(name, kinds[resource].name) != 0) {
        resource++;
    }
    const char *expected = resource == RESOURCES || !item[length]
                               ? "a list such as cpu=8,memory=32Gi,gpu=2"
                               : resource_parse(resource, item + length + 1, &limit->of[resource]);
    free(name);
    return expected ? alloc_printf("--capacity takes %s, not '%s'", expected, item) : NULL;
}

/* The driver is asked only if the user has not chosen. */
static json_t *find_gpus(void)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    struct errand query = {0};
    if (!visible) {
        errand_run(&query,
                   json_pack("[sss]", "nvidia-smi", "--query-gpu=index", "--format=csv,noheader"),
                   DRIVER_PATIENCE_MS);
    }
    char *list = alloc_copy(visible ? visible : query.status == 0 ? query.output : "");
    json_t *gpus = json_array();
    char *rest;
    /* CUDA, too, stops at what is no GPU's name, such as -1. */
    for (char *name = strtok_r(list, ", \r\n", &rest);
         name &&
         (isdigit((unsigned char)*name) || !strncmp(name, "GPU-", 4) || !strncmp(name, "MIG-", 4));
         name = strtok_r(NULL, ", \r\n", &rest)) {
        json_array_append_new(gpus, json_string(name));
    }
    free(list);
    errand_free(&query);
    return gpus;
}

static char *settle_gpus(struct capacity *capacity)
{
    json_t *gpus = capacity->gpus = find_gpus();
    json_int_t found = (json_int_t)json_array_size(gpus);
    json_int_t *limit = &capacity->limit.of[RESOURCE_GPU];
    *limit = *limit == UNCOUNTED ? found : *limit;
    if (found > 0 && *limit > found) {
        return alloc_printf("--capacity has gpu=%lld, but only %lld can be seen", *limit, found);
    }
    for (json_int_t index = found; index < *limit; index++) {
        json_array_append_new(gpus, json_sprintf("%lld", index));
    }
    while (json_array_size(gpus) > (size_t)*limit) {
        json_array_remove(gpus, (size_t)*limit);
    }
    return NULL;
}

char *capacity_settle(struct capacity *out, const char *text)
{
    *out = (struct capacity){.limit = {{UNCOUNTED, UNCOUNTED, UNCOUNTED}}};
    char *list = alloc_copy(text ? text : "");
    char *error = NULL;
    char *rest;
    for (char *item = strtok_r(list, ",", &rest); item && !error;
         item = strtok_r(NULL, ",", &rest)) {
        error = parse_limit(&out->limit, item);
    }
    free(list);
    return error ? error : settle_gpus(out);
}

static double shown(const struct amounts *amounts, enum resource resource)
{
    return (double)amounts->of[resource] / kinds[resource].shown_size;
}

char *capacity_objection(const struct capacity *capacity, const struct ticket *ticket)
{
    struct amounts wanted = amounts_of_job(ticket);
    enum resource lack = amounts_lack(&capacity->limit, &wanted);
    return lack == RESOURCES
               ? NULL
               : alloc_printf("the job can never fit: its pods ask for %g %s in all, and this "
                              "machine's capacity is %g",
                              shown(&wanted, lack), kinds[lack].shown_unit,
                              shown(&capacity->limit, lack));
}

char *capacity_text(const struct capacity *capacity)
{
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    for (enum resource resource = 0; resource < RESOURCES; resource++) {
        if (capacity->limit.of[resource] != UNCOUNTED) {
            fprintf(out, "%s%g %s", ftell(out) ? ", " : "", shown(&capacity->limit, resource),
                    kinds[resource].shown_unit);
        }
    }
    fclose(out);
    return text;
}
