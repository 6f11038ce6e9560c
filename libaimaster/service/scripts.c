#include "service/scripts.h"

#include <string.h>

#include "base/alloc.h"
#include "rundir/run_dir.h"
#include "service/dlc.h"
#include "service/resources.h"

#define SCRIPT_POD "pod.sh"

/* A pod is like a node that runs its own launcher, so it must not get the variables of a torchrun
 * rank. */
#define NOT_IN_A_POD                                                                               \
    "LOCAL_RANK LOCAL_WORLD_SIZE GROUP_RANK GROUP_WORLD_SIZE ROLE_NAME ROLE_RANK ROLE_WORLD_SIZE " \
    "TORCHELASTIC_RESTART_COUNT TORCHELASTIC_MAX_RESTARTS TORCHELASTIC_RUN_ID "                    \
    "TORCHELASTIC_USE_AGENT_STORE"

static void put_quoted(FILE *out, const char *text)
{
    fputc('\'', out);
    for (; *text; text++) {
        if (*text == '\'') {
            fputs("'\\''", out);
        } else {
            fputc(*text, out);
        }
    }
    fputc('\'', out);
}

void scripts_put_word(FILE *out, const char *text)
{
    fputc(' ', out);
    put_quoted(out, text);
}

static void put_gpus(FILE *out, const json_t *gpus, size_t first, size_t count)
{
    fputs("export CUDA_VISIBLE_DEVICES=", out);
    for (size_t i = 0; i < count; i++) {
        fputs(i ? "," : "", out);
        put_quoted(out, json_string_value(json_array_get(gpus, first + i)));
    }
}

static void put_run(FILE *out, const struct job_record *record, const char *dir,
                    const char *program)
{
    const json_t *gpus = json_object_get(record->plan, "gpus");
    if (gpus) { /* a sanity check must leave other jobs' GPUs alone */
        put_gpus(out, gpus, 0, json_array_size(gpus));
        fputc('\n', out);
    }
    fputs("exec", out);
    scripts_put_word(out, program);
    fprintf(out, " run%s --job-id=%s --framework=%s", gpus ? " --nnodes=1" : "", record->id,
            dlc_text(record->plan, "framework"));
    const json_t *item;
    DLC_EACH (item, json_object_get(record->plan, "roles")) {
        fprintf(out, " --role %s=%lld", dlc_text(item, "name"), dlc_integer(item, "count"));
    }
    DLC_EACH (item, json_object_get(record->plan, "flags")) {
        scripts_put_word(out, json_string_value(item));
    }
    fputs(" --run-dir", out);
    scripts_put_word(out, dir);
    fputs(" -- /bin/sh", out);
    scripts_put_word(out, dir);
    fputs("/" SCRIPT_POD "\n", out);
}

/* Under Slurm a pod has its node's GPUs, unless it has asked for none. */
static void put_pods_gpus(FILE *out, const struct job_record *record)
{
    const json_t *gpus = json_object_get(record->plan, "gpus");
    size_t first = 0;
    fputs("case $AIMASTER_INSTANCE in\n", out);
    const json_t *role;
    DLC_EACH (role, json_object_get(record->plan, "roles")) {
        size_t each = (size_t)amounts_of_pod(role).of[RESOURCE_GPU];
        for (int index = 0; index < dlc_integer(role, "count"); index++, first += each) {
            fprintf(out, "%s-%d) export NPROC_PER_NODE=%zu; ", dlc_text(role, "name"), index, each);
            if (gpus || each == 0) {
                put_gpus(out, gpus, first, each);
            }
            fputs(" ;;\n", out);
        }
    }
    fputs("esac\n", out);
}

/* The user's variables are set in pod.sh, so that they cannot affect `aimaster run` or sbatch. */
static void put_variables(FILE *out, json_t *variables)
{
    for (void *at = json_object_iter(variables); at; at = json_object_iter_next(variables, at)) {
        const char *name = json_object_iter_key(at);
        fprintf(out, "export %s=", name);
        put_quoted(out, dlc_text(variables, name));
        fputs(strcmp(name, "LD_PRELOAD") == 0 ? ":\"$LD_PRELOAD\"\n" : "\n", out);
    }
}

static void put_pod(FILE *out, const struct job_record *record)
{
    fputs("exec 2>&1\n", out); /* or console.log would hold a second copy of the pod's errors */
    if (strcmp(dlc_text(record->plan, "framework"), "pytorch") == 0) {
        fprintf(out, "unset " NOT_IN_A_POD "%s\n",
                getenv("OMP_NUM_THREADS") ? "" : " OMP_NUM_THREADS");
    } else {
        fputs("TF_CONFIG=${TF_CONFIG%?}', \"environment\": \"cloud\"}'\n", out);
    }
    fprintf(out, "export DLC_JOB_ID=%s\n", record->id);
    put_pods_gpus(out, record);
    /* The shell is looked up before the user's variables can change PATH. */
    const char *shell = dlc_text(json_object_get(record->job, "Settings"), "Shell");
    fputs("set --", out);
    scripts_put_word(out, *shell ? shell : "bash");
    fputs("\nset -- \"$(command -v \"$1\" || echo \"$1\")\"\n", out);
    put_variables(out, json_object_get(record->plan, "variables"));
    fputs("case $AIMASTER_ROLE in\n", out);
    const json_t *role;
    DLC_EACH (role, json_object_get(record->plan, "roles")) {
        fprintf(out, "%s) exec \"$1\" -c", dlc_text(role, "name"));
        scripts_put_word(out, dlc_text(role, "command"));
        fputs(" ;;\n", out);
    }
    fputs("esac\n", out);
}

int scripts_write(const struct job_record *record, const char *dir, const char *program)
{
    char *run;
    char *pod;
    size_t size;
    FILE *out = open_memstream(&run, &size);
    put_run(out, record, dir, program);
    fclose(out);
    out = open_memstream(&pod, &size);
    put_pod(out, record);
    fclose(out);

    const struct run_dir place = {.path = (char *)dir};
    int error = run_dir_write(&place, SCRIPT_POD, pod);
    error = error ? error : run_dir_write(&place, SCRIPT_RUN, run);
    free(run);
    free(pod);
    return error;
}
