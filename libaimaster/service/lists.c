#include "service/lists.h"

#include <limits.h>
#include <string.h>

#include "base/alloc.h"
#include "service/dlc.h"
#include "service/ecs_specs.h"
#include "service/view.h"

#define PAGE_SIZE_MAX 1000
#define JOBS_A_PAGE 50
#define SPECS_A_PAGE 100

/* These filters are refused. Ignoring one would list jobs that the caller meant to exclude, and may
 * then delete. */
#define UNSUPPORTED_FILTERS                                                                        \
    "EnableAssignNode,ImageSearch,NumericRangeField,OversoldInfo,PaymentType,ResourceQuotaName,"   \
    "TemplateId,UserIdForFilter,Username"

static json_t *check_filters(json_t *query)
{
    for (void *at = json_object_iter(query); at; at = json_object_iter_next(query, at)) {
        const char *name = json_object_iter_key(at);
        if (dlc_is_among(name, UNSUPPORTED_FILTERS) && *dlc_text(query, name)) {
            return dlc_error(DLC_INVALID_PARAMETER, "the filter %s is not supported", name);
        }
    }
    json_t *tags = json_loads(dlc_text(query, "Tags"), 0, NULL);
    bool valid = json_is_object(tags) || !*dlc_text(query, "Tags");
    json_decref(tags);
    return valid ? NULL : dlc_error(DLC_INVALID_PARAMETER, "Tags must be a JSON object");
}

json_t *lists_jobs(struct queue *queue, struct parameters *parameters)
{
    static const char *const fields[] = {"GmtCreateTime", "GmtFinishTime", "DisplayName",
                                         "JobType",       "Status",        NULL};
    parameters->error = check_filters(parameters->query);
    const char *order =
        parameter_choice(parameters, "Order", (const char *[]){"desc", "asc", NULL});
    struct store_search search = {
        .filters = parameters->query,
        .sort_by = parameter_choice(parameters, "SortBy", fields),
        .ascending = strcmp(order, "asc") == 0,
        .limit = parameter_count(parameters, "PageSize", JOBS_A_PAGE, PAGE_SIZE_MAX)};
    search.offset = (parameter_count(parameters, "PageNumber", 1, INT_MAX) - 1) * search.limit;
    parameter_time(parameters, "StartTime");
    parameter_time(parameters, "EndTime");
    parameter_choice(parameters, "TimeRangeField", (const char *[]){"GmtCreateTime", NULL});
    parameter_choice(parameters, "DisplayNameSearchMode", (const char *[]){"wildcard", NULL});
    if (parameters->error) {
        return NULL;
    }
    struct job_records page;
    json_int_t total = 0;
    if (!store_search(queue->store, &search, &page, &total)) {
        return store_error(queue->store);
    }
    json_t *jobs = json_array();
    ARRAY_EACH (record, page) {
        json_array_append_new(jobs, view_summary(record));
    }
    job_records_free(&page);
    return json_pack("{so sI}", "Jobs", jobs, "TotalCount", total);
}

struct ranked {
    json_int_t key;
    json_int_t place;
    json_t *spec;
};

static int compare_ranked(const void *one, const void *other)
{
    const struct ranked *a = one;
    const struct ranked *b = other;
    return (int)(a->key != b->key ? a->key - b->key : a->place - b->place);
}

static bool is_wanted(const json_t *spec, const json_t *query)
{
    static const char *const filters[][2] = {{"AcceleratorType", "AcceleratorType"},
                                             {"ResourceType", "ResourceType"},
                                             {"InstanceTypes", "InstanceType"}};
    bool wanted = true;
    for (size_t i = 0; i < COUNT_OF(filters); i++) {
        const char *words = dlc_text(query, filters[i][0]);
        wanted &= !*words || dlc_is_among(dlc_text(spec, filters[i][1]), words);
    }
    return wanted;
}

json_t *lists_ecs_specs(const struct queue *queue, struct parameters *parameters)
{
    static const char *const fields[] = {"GmtCreateTime", "Cpu", "Gpu", "Memory", NULL};
    const char *field = parameter_choice(parameters, "SortBy", fields);
    const char *order =
        parameter_choice(parameters, "Order", (const char *[]){"asc", "desc", NULL});
    size_t size = (size_t)parameter_count(parameters, "PageSize", SPECS_A_PAGE, PAGE_SIZE_MAX);
    size_t first = (size_t)(parameter_count(parameters, "PageNumber", 1, INT_MAX) - 1) * size;
    if (parameters->error) {
        return NULL;
    }
    json_int_t sign = strcmp(order, "asc") == 0 ? 1 : -1;
    json_t *all = ecs_specs_list();
    ARRAY(struct ranked) wanted = {0};
    json_t *spec;
    DLC_EACH (spec, all) {
        struct amounts amounts = ecs_spec_amounts(spec);
        bool fits = amounts_first_short(&queue->capacity.limit, &amounts) == RESOURCES;
        json_object_set_new(spec, "IsAvailable", json_boolean(fits));
        struct ranked ranked = {sign * dlc_integer(spec, field), sign * (json_int_t)wanted.count,
                                spec};
        if (is_wanted(spec, parameters->query)) {
            ARRAY_PUSH(wanted, ranked);
        }
    }
    if (wanted.count > 0) {
        qsort(wanted.items, wanted.count, sizeof *wanted.items, compare_ranked);
    }
    json_t *page = json_array();
    for (size_t i = first; i < wanted.count && i - first < size; i++) {
        json_array_append(page, wanted.items[i].spec);
    }
    free(wanted.items);
    json_decref(all);
    return json_pack("{so sI}", "EcsSpecs", page, "TotalCount", (json_int_t)wanted.count);
}
