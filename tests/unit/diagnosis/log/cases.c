#include "cases.h"

#include <stdio.h>
#include <string.h>

#include "base/alloc.h"

json_t *cases_load(const char *name)
{
    char *path = alloc_printf("%s/%s", CASES_DIRECTORY, name);
    FILE *file = fopen(path, "r");
    cr_assert_not_null(file, "cannot open %s", path);
    json_t *cases = json_array();
    char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, file) > 0) {
        json_t *item = json_loads(line, JSON_ALLOW_NUL, NULL);
        cr_assert_not_null(item, "%s has a line that is not JSON", path);
        json_array_append_new(cases, item);
    }
    cr_assert_gt(json_array_size(cases), 0);
    free(line);
    free(path);
    fclose(file);
    return cases;
}

const char *case_text(const json_t *item, const char *key)
{
    return json_string_value(json_object_get(item, key));
}

struct death case_death(const json_t *item)
{
    const json_t *log = json_object_get(item, "log");
    return (struct death){.output = json_string_value(log),
                          .output_size = json_string_length(log),
                          .exit_code = (int)json_integer_value(json_object_get(item, "exit_code"))};
}

struct diagnosis diagnose_death(struct death death, const char *output)
{
    struct diagnosis diagnosis;
    if (output) {
        death.output = output;
        death.output_size = strlen(output);
    }
    diagnose(&death, &diagnosis);
    return diagnosis;
}

struct diagnosis diagnose_text(int exit_code, const char *output)
{
    return diagnose_death((struct death){.exit_code = exit_code}, output);
}

const char *outcome(struct diagnosis diagnosis)
{
    static char text[64];
    snprintf(text, sizeof text, "%s %s %s", verdict_name(diagnosis.verdict), diagnosis.category,
             blame_name(diagnosis.blame));
    return text;
}
