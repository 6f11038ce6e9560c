#include "agent/launch/outcome.h"

#include <fnmatch.h>
#include <signal.h>
#include <string.h>

#include "agent/launch/shell.h"
#include "agent/stop/targets.h"

/* A rank that trains on for this many steps after SIGTERM, and past the grace, has ignored it. */
#define IGNORED_STEPS 20

/* If more lines than this follow the start of a traceback, the script has recovered from it. */
#define TRACEBACK_LINES 200

/* timeout(1) ends a time budget that the user has set, and a pool ends its workers when their work
 * is done. A rank that passes a signal on has been counted itself. */
static bool is_preemption(const struct attached *attached)
{
    pid_t sender = attached->page->sigterm_sender;
    const struct attached *peer;
    DL_SEARCH_SCALAR(attached->attempt->attached, peer, process.pid, sender);
    bool from_parent = sender == attached->process.parent;
    return !attached->attempt->stopping && !peer &&
           !(from_parent && (attached->under_timeout || attached->page->disposable));
}

void outcome_note_sigterm(struct attached *attached)
{
    struct agent *agent = attached->attempt->agent;
    uint32_t sigterms = attached->page->foreign_sigterms;
    if (sigterms != attached->sigterms && is_preemption(attached)) {
        attached->preempted = true;
        attached->sigterm_ms = agent_now(agent);
        attached->sigterm_steps = attached->page->steps;
    } else if (attached->preempted && attached->page->steps != attached->steps) {
        attached->preempted = attached->steps < attached->sigterm_steps + IGNORED_STEPS ||
                              agent_now(agent) - attached->sigterm_ms < agent->rules.grace_ms;
    }
    attached->sigterms = sigterms;
}

void outcome_warn_of_teardown(const struct attached *attached)
{
    if (!attached->helper && attached_crashed_in_teardown(attached)) {
        agent_warn(attached->attempt->agent,
                   alloc_printf("%s (rank %d) crashed in its teardown, after its program had ended "
                                "with status 0",
                                attached->attempt->instance, attached->identity.rank));
    }
}

/* A pool's worker, or a script's background job, that was ended once the work was done. */
static bool was_dismissed(const struct attached *attached)
{
    bool outlived_another = false;
    const struct attached *other;
    DL_FOREACH (attached->attempt->attached, other) {
        outlived_another |= attached->program && other->program && other->ended &&
                            attached->arguments_hash != other->arguments_hash &&
                            attached_exit_code(other) == 0 && other->ended_ms <= attached->ended_ms;
    }
    return attached_exit_code(attached) < 0 && !attached_has_error(attached) &&
           (attached->page->disposable ||
            (outlived_another && shell_uses_kill(attached->attempt->script)));
}

/* A failed rank that its launcher has replaced is no longer in the list. */
static const struct attached *find_failed_rank(const struct attempt *attempt)
{
    const struct attached *attached;
    DL_FOREACH (attempt->attached, attached) {
        bool first = attached->process.pid == attempt->pid;
        bool trains = !attached->helper || (attached->sibling && attached->steps > 0);
        if (attached->ended && trains && attached_exit_code(attached) != 0 &&
            !was_dismissed(attached) && (!first || attached->preempted)) {
            return attached;
        }
    }
    return NULL;
}

/* Only a rank's parent learns which signal killed it, so SIGKILL stands for any. */
static int failure_code(const struct attached *failed)
{
    int code = attached_exit_code(failed);
    return code < 0 ? 128 + SIGKILL : code;
}

static bool is_crash(int status)
{
    int signal = status - 128;
    return signal == SIGABRT || signal == SIGSEGV || signal == SIGBUS || signal == SIGILL ||
           signal == SIGFPE || signal == SIGTRAP;
}

/* Whether a crash in teardown is all that went wrong, and no wrapper has skipped anything for it.
 * A launcher of several ranks exits with a status of its own. */
static bool has_failed_only_in_teardown(const struct attempt *attempt)
{
    const struct attached *crashed = NULL;
    int ranks = 0;
    const struct attached *attached;
    DL_FOREACH (attempt->attached, attached) {
        if (!attached->helper && (!attached->ended || attached_exit_code(attached) != 0)) {
            return false;
        }
        ranks += !attached->helper;
        crashed = !attached->helper && attached_crashed_in_teardown(attached) ? attached : crashed;
    }
    bool crash = is_crash(attempt->status);
    bool launchers_own = attempt->status < 128 && (attempt->under_launcher || ranks > 1);
    if (!crashed || !(crash || launchers_own)) {
        return false;
    }
    if (crashed->program) {
        return shell_ends_with(attempt->script, crashed->program) ||
               (crash && !shell_may_end_early(attempt->script));
    }
    return crashed->process.pid == attempt->pid || attempt->under_launcher;
}

/* Where the last traceback since the last step begins, and how many lines follow. */
static const char *find_traceback(const char *tail, size_t size, size_t *lines)
{
    static const char heading[] = "Traceback (most recent call last):";
    const char *last = NULL;
    for (const char *at = tail;
         (at = memmem(at, size - (size_t)(at - tail), heading, strlen(heading))); at++) {
        last = at;
    }
    *lines = 0;
    for (const char *at = last; at && at < tail + size; at++) {
        *lines += *at == '\n';
    }
    return last;
}

/* As with `python train.py | tee log` and a missing module. Python also prints tracebacks that end
 * nothing, of threads and of destructors. */
static bool has_raised_before_attaching(const struct attempt *attempt)
{
    if (attempt->attached || !attempt->output) {
        return false;
    }
    size_t size;
    size_t lines;
    const char *tail = output_tail(attempt->output, 0, &size);
    const char *traceback = find_traceback(tail, size, &lines);
    if (!traceback || lines > TRACEBACK_LINES ||
        memmem(tail, size, "Exception ignored", strlen("Exception ignored")) ||
        memmem(tail, size, "Exception in thread", strlen("Exception in thread"))) {
        return false;
    }
    char *line = output_last_line(attempt->output);
    bool is_last = fnmatch("*([A-Za-z_.])@(Error|Exception)?(:*)", line, FNM_EXTMATCH) == 0;
    free(line);
    return is_last && shell_command_has_pipeline(attempt->agent->config->command);
}

int outcome_exit_code(const struct attempt *attempt)
{
    if (attempt->stopping) {
        return attempt->status;
    }
    if (attempt->status != 0) {
        return has_failed_only_in_teardown(attempt) ? 0 : attempt->status;
    }
    const struct attached *failed = find_failed_rank(attempt);
    return failed                                 ? failure_code(failed)
           : has_raised_before_attaching(attempt) ? 1
                                                  : attempt->abandoned.exit_code;
}

/* A script that catches everything, prints the traceback and returns. */
static void warn_of_traceback(struct attempt *attempt)
{
    size_t size;
    size_t lines;
    const char *tail = output_tail(attempt->output, attempt->progress.step_position, &size);
    const char *last = find_traceback(tail, size, &lines);
    struct diagnosis diagnosis = {0};
    if (last && lines <= TRACEBACK_LINES) {
        diagnose(&(struct death){.output = tail, .output_size = size, .exit_code = 1}, &diagnosis);
    }
    if (diagnosis.found) {
        agent_warn(attempt->agent,
                   alloc_printf("%s exited 0 right after a traceback, so its training may be "
                                "unfinished: %s%s%s",
                                attempt->instance, diagnosis.error,
                                *diagnosis.location ? ", at " : "", diagnosis.location));
    }
}

void outcome_explain(struct attempt *attempt)
{
    const struct attached *failed = attempt->status == 0 ? find_failed_rank(attempt) : NULL;
    if (attempt->stopping) {
        return;
    }
    if ((failed && !failed->preempted) || (attempt->status == 0 && attempt->abandoned.program)) {
        agent_warn(
            attempt->agent,
            alloc_printf("%s exited 0, as a pipeline does without `set -o pipefail`, but its "
                         "rank %d had failed and was not started again",
                         attempt->instance,
                         failed ? failed->identity.rank : attempt->abandoned.rank));
    } else if (attempt->exit_code == 0 && attempt->status == 0 && attempt->output) {
        warn_of_traceback(attempt);
    }
}

/* A new string. */
static char *name_program(pid_t pid)
{
    struct arguments arguments = proc_arguments(pid);
    const char *name = arguments.count > 0 ? arguments.items[0] : "?";
    for (size_t i = arguments.count; i-- > 1;) {
        const char *suffix = strrchr(arguments.items[i], '.');
        if ((suffix && strcmp(suffix, ".py") == 0) || strcmp(arguments.items[i - 1], "-m") == 0) {
            name = arguments.items[i];
        }
    }
    char *program = alloc_copy(basename(name));
    arguments_free(&arguments);
    return program;
}

void outcome_note_attach(struct attached *attached)
{
    struct attempt *attempt = attached->attempt;
    struct process above;
    if (!attempt->script && attempt->pid != attached->process.pid &&
        proc_read(attempt->pid, &above)) {
        attempt->script = shell_script(attempt->pid);
        attempt->under_launcher = targets_is_launcher(&above);
    }
    attached->program = attempt->script ? name_program(attached->process.pid) : NULL;
    attached->arguments_hash = attached->page->arguments_hash;
    attached->under_timeout =
        proc_read(attached->process.parent, &above) && strcmp(above.name, "timeout") == 0;
}

/* With other arguments it is the next of a sweep, unless the script looks at exit statuses. */
static bool is_run_again(const struct attempt *attempt, pid_t pid, const struct page *page,
                         const char *program, uint64_t arguments_hash)
{
    char *name = name_program(pid);
    bool again = page->arguments_hash == arguments_hash ||
                 (strcmp(name, program) == 0 && shell_may_retry(attempt->script));
    free(name);
    return again;
}

/* A failed rank is forgotten only after a new run of the same program, and not by another program,
 * such as an evaluation, that the script runs next. */
void outcome_note_successor(struct attempt *attempt, pid_t pid, const struct page *page)
{
    const struct attached *failed = find_failed_rank(attempt);
    struct abandoned_rank *abandoned = &attempt->abandoned;
    if (abandoned->program) {
        if (is_run_again(attempt, pid, page, abandoned->program, abandoned->arguments_hash)) {
            free(abandoned->program);
            *abandoned = (struct abandoned_rank){0};
        }
    } else if (failed && failed->program &&
               !is_run_again(attempt, pid, page, failed->program, failed->arguments_hash) &&
               !shell_has_fallback_for(attempt->script, failed->program)) {
        *abandoned = (struct abandoned_rank){.program = alloc_copy(failed->program),
                                             .arguments_hash = failed->arguments_hash,
                                             .rank = failed->identity.rank,
                                             .exit_code = failure_code(failed)};
    }
}
