#include "agent/warm/warm.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "agent/warm/import_log.h"
#include "agent/warm/standby.h"

struct warm {
    struct keeper_order order;
    struct import_log *import_log;
    pid_t recorder; /* the process that writes the import log */
    int output[2];  /* held for a promoted standby to open, or -1 */
    struct standby *standby;
    struct standby *template; /* passes from attempt to attempt, while they start warm */
    bool ready;
    bool stays;     /* the standby has said that it will be a template */
    char *why_cold; /* set once there will be no standby */
};

/* Any other command might run the user's code before it came to Python. */
static bool is_python(const char *program)
{
    return fnmatch("python*([0-9.])?([dt])", basename(program), FNM_EXTMATCH) == 0;
}

/* Takes `why`. */
static void give_up(struct attempt *attempt, char *why)
{
    if (attempt->warm->why_cold) {
        free(why);
        return;
    }
    attempt->warm->why_cold = why;
    console_say(attempt->agent->console, "%s has no standby: %s", attempt->instance, why);
}

static void release_output(struct warm *warm)
{
    for (int i = 0; i < 2; i++) {
        if (warm->output[i] >= 0) {
            close(warm->output[i]);
        }
        warm->output[i] = -1;
    }
}

static void drop_standby(struct warm *warm)
{
    standby_free(warm->standby);
    warm->standby = NULL;
    warm->ready = warm->stays = false;
}

/* A fork that has yet to come is lost with it. */
static void drop_template(struct warm *warm)
{
    standby_free(warm->template);
    warm->template = NULL;
    if (warm->standby && warm->standby->keeper == 0) {
        drop_standby(warm);
    }
}

/* Whatever was wrong with its standby is wrong with the template too. */
static void on_attempt_note(void *data, const char *kind, const char *text)
{
    struct attempt *attempt = data;
    struct console *console = attempt->agent->console;
    release_output(attempt->warm);
    if (strcmp(kind, "recording") == 0) {
        attempt->warm->recorder = (pid_t)strtol(text, NULL, 10);
    } else if (strcmp(kind, "warm") == 0) {
        console_say(console, "%s starts warm", attempt->instance);
    } else if (strcmp(kind, "cold") == 0) {
        console_say(console, "%s starts cold: %s", attempt->instance, text);
        drop_template(attempt->warm);
    } else if (strcmp(kind, "again") == 0) {
        console_say(console, "%s starts cold after all, and runs its first lines again: %s",
                    attempt->instance, text);
        drop_template(attempt->warm);
    }
}

static void on_standby_note(void *data, const char *kind, const char *text)
{
    struct attempt *attempt = data;
    if (strcmp(kind, "ready") == 0) {
        attempt->warm->ready = true;
        console_say(attempt->agent->console, "%s has a standby (pid %d): %s", attempt->instance,
                    attempt->warm->standby->pid, text);
    } else if (strcmp(kind, "skipped") == 0) {
        console_say(attempt->agent->console,
                    "warning: %s has come to its first step without %s, which was done ahead; its "
                    "next standby leaves that out",
                    attempt->instance, text);
    } else if (strcmp(kind, "template") == 0) {
        attempt->warm->stays = true;
    } else if (strcmp(kind, "declined") == 0) {
        give_up(attempt, alloc_copy(text));
    }
}

/* Returns a new string. The kernel takes a standby first, which says nothing of how the attempt may
 * die. */
static char *describe_death(struct attempt *attempt, const char *what, int status)
{
    bool out_of_memory = status == 128 + SIGKILL && proc_oom_kills() > attempt->oom_kills;
    attempt->oom_kills += out_of_memory;
    return out_of_memory ? alloc_printf("its %s was killed for lack of memory", what)
                         : alloc_printf("its %s died (exit status %d)", what, status);
}

/* One that has died is not replaced before the next attempt: memory may be what it lacked. */
static void tend_standby(struct attempt *attempt)
{
    struct warm *warm = attempt->warm;
    struct standby *standby = warm->standby;
    int status = standby_poll(standby);
    if (standby->pid > 0) {
        import_log_read_notes(standby->import_log, on_standby_note, attempt);
    }
    if (status >= 0) {
        give_up(attempt, describe_death(attempt, "standby", status));
        drop_standby(warm);
    } else if (warm->stays) {
        drop_template(warm);
        keeper_let_go(standby->keeper_socket);
        warm->template = standby;
        warm->standby = NULL;
        warm->stays = false;
    }
}

/* A standby that it has forked does not need it. */
static void tend_template(struct attempt *attempt)
{
    struct warm *warm = attempt->warm;
    int status = standby_poll(warm->template);
    if (status < 0) {
        return;
    }
    char *death = describe_death(attempt, "template", status);
    drop_template(warm);
    if (warm->standby) {
        free(death);
    } else {
        give_up(attempt, death);
    }
}

/* Only an import log proves that this command is a Python that we can hold before its script. */
static void start_standby(struct attempt *attempt)
{
    struct warm *warm = attempt->warm;
    if (warm->recorder != attempt->pid) {
        give_up(attempt, alloc_copy("its first process is not a CPython, 3.8 or later, that has "
                                    "the preload and runs a script or a module"));
        return;
    }
    struct standby_model model = {.order = warm->order,
                                  .environment = &attempt->environment,
                                  .import_log = warm->import_log,
                                  .number = (unsigned)attempt->id,
                                  .may_fork = attempt->agent->config->fork_standbys};
    warm->standby = standby_start(&model, warm->template);
    if (!warm->standby) {
        give_up(attempt, alloc_printf("its standby could not start: %s", strerror(errno)));
    }
}

/* Even a fork waits for the first step. A warm attempt that fails before then is followed by a cold
 * one, in case the fault was ours. */
static bool is_standby_due(const struct attempt *attempt)
{
    const struct warm *warm = attempt->warm;
    return !warm->standby && !warm->why_cold && (!warm->template || warm->template->forks) &&
           attempt->progress.steps > 0 && attempt->pid > 0 && attempt->exit_code < 0 &&
           !attempt->stopping;
}

void warm_tick(struct attempt *attempt)
{
    struct warm *warm = attempt->warm;
    if (!warm) {
        return;
    }
    import_log_read_notes(warm->import_log, on_attempt_note, attempt);
    if (warm->standby) {
        tend_standby(attempt);
    }
    if (warm->template) {
        tend_template(attempt);
    }
    if (is_standby_due(attempt)) {
        start_standby(attempt);
    }
}

/* NULL if its standby can take over. One that is still importing might yet fail or block, and
 * that would be the attempt's fault. */
static const char *why_cold(const struct attempt *earlier)
{
    const struct warm *warm = earlier->warm;
    struct process process;
    if (warm->why_cold) {
        return warm->why_cold;
    }
    if (!warm->standby && (!warm->template || earlier->progress.steps == 0)) {
        return "a standby starts after the first step, and its last attempt ended before that";
    }
    if (!warm->standby || !warm->ready) {
        return "its standby was not ready yet";
    }
    bool waits = proc_read(warm->standby->pid, &process) && !strchr("TtZX", process.state);
    return waits ? NULL : "its standby is stopped or dead";
}

/* What it has read as a standby is no progress of the attempt's. */
static pid_t promote(struct attempt *attempt, struct standby *standby)
{
    struct warm *warm = attempt->warm;
    struct traffic traffic = {0};
    proc_add_traffic(standby->pid, &traffic);
    for (int i = 0; i < 2; i++) {
        warm->output[i] = fcntl(warm->order.output[i], F_DUPFD_CLOEXEC, 0);
    }
    if (warm->output[0] < 0 || warm->output[1] < 0 ||
        !standby_promote(standby, &attempt->environment, warm->output)) {
        release_output(warm);
        return -1;
    }
    attempt->progress.traffic = traffic;
    attempt->pid = standby->pid;
    attempt->keeper_socket = standby->keeper_socket;
    warm->import_log = standby->import_log;
    standby->keeper_socket = -1;
    standby->import_log = NULL;
    return standby->keeper;
}

/* Returns -1 for a cold start. Either way, the standby is no longer `earlier`'s. */
static pid_t succeed(struct attempt *attempt, struct attempt *earlier)
{
    warm_tick(earlier);
    const char *why = why_cold(earlier);
    struct standby *standby = why ? NULL : earlier->warm->standby;
    pid_t keeper = standby ? promote(attempt, standby) : -1;
    if (keeper < 0) {
        console_say(attempt->agent->console, "%s starts cold: %s", attempt->instance,
                    why ? why : strerror(errno));
        drop_template(earlier->warm);
    }
    drop_standby(earlier->warm);
    attempt->warm->template = earlier->warm->template;
    earlier->warm->template = NULL;
    return keeper;
}

static pid_t start_recording(struct attempt *attempt, const struct import_log *earlier)
{
    struct warm *warm = attempt->warm;
    warm->import_log = import_log_new(earlier);
    if (!warm->import_log) {
        int error = errno;
        warm_free(attempt);
        errno = error;
        return -1;
    }
    struct environment environment =
        import_log_environment(warm->import_log, &attempt->environment, NULL);
    struct keeper_order order = warm->order;
    order.environment = environment.items;
    pid_t keeper = keeper_start(&order, &attempt->keeper_socket);
    environment_free(&environment);
    return keeper;
}

pid_t warm_start(struct attempt *attempt, struct attempt *earlier, struct keeper_order order)
{
    if (!is_python(order.command[0])) {
        static bool told;
        if (!told) {
            console_say(attempt->agent->console,
                        "warning: every restart will be cold: --warm-restart needs a command like "
                        "`python train.py` or `python -m train`, and this one starts with %s",
                        order.command[0]);
        }
        told = true;
        return keeper_start(&order, &attempt->keeper_socket);
    }
    attempt->warm = alloc(sizeof *attempt->warm);
    *attempt->warm = (struct warm){.order = order, .output = {-1, -1}};
    if (!earlier || !earlier->warm) {
        return start_recording(attempt, NULL);
    }
    pid_t keeper = succeed(attempt, earlier);
    return keeper > 0 ? keeper : start_recording(attempt, earlier->warm->import_log);
}

pid_t warm_keeper(const struct attempt *attempt)
{
    return attempt->warm && attempt->warm->standby ? attempt->warm->standby->keeper : 0;
}

pid_t warm_template_keeper(const struct attempt *attempt)
{
    return attempt->warm && attempt->warm->template ? attempt->warm->template->keeper : 0;
}

void warm_free(struct attempt *attempt)
{
    struct warm *warm = attempt->warm;
    if (!warm) {
        return;
    }
    if (warm->import_log) {
        import_log_read_notes(warm->import_log, on_attempt_note, attempt);
    }
    standby_await_end(warm->standby);
    standby_await_end(warm->template);
    drop_template(warm);
    drop_standby(warm);
    release_output(warm);
    import_log_free(warm->import_log);
    free(warm->why_cold);
    free(warm);
    attempt->warm = NULL;
}
