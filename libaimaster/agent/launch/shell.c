#include "agent/launch/shell.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <regex.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#define SCRIPT_START_SIZE (64 * 1024)

static bool matches(const char *script, const char *pattern)
{
    regex_t compiled;
    regcomp(&compiled, pattern, REG_EXTENDED | REG_NEWLINE | REG_NOSUB | REG_ICASE);
    bool found = regexec(&compiled, script, 0, NULL, 0) == 0;
    regfree(&compiled);
    return found;
}

/* Options such as -e come first, as a `set` line would give them. */
char *shell_script(pid_t pid)
{
    if (!proc_is_shell(pid)) {
        return NULL;
    }
    struct arguments arguments = proc_arguments(pid);
    bool inline_script = false;
    bool errexit = false;
    char *text = NULL;
    for (size_t i = 1; i < arguments.count && !text; i++) {
        const char *word = arguments.items[i];
        if (word[0] == '-') {
            inline_script |= fnmatch("-*([a-z])c*([a-z])", word, FNM_EXTMATCH) == 0;
            errexit |= fnmatch("-*([a-z])e*([a-z])", word, FNM_EXTMATCH) == 0;
            i += word[strlen(word) - 1] == 'o';
        } else {
            /* bash reads its script from descriptor 255, and dash from 10. */
            text = inline_script ? alloc_copy(word) : proc_file_text(pid, 255);
            text = text ? text : proc_file_text(pid, 10);
            i = arguments.count;
        }
    }
    arguments_free(&arguments);
    char *script = alloc_printf("%s%s", errexit ? "set -e\n" : "", text ? text : "");
    free(text);
    return script;
}

/* A shell catches SIGINT with no trap. With one on EXIT, bash catches every signal that would
 * kill it, even SIGVTALRM, and dies of it after that trap. */
bool shell_traps(const struct process *shell, int signal)
{
    if (!proc_catches(shell, signal) || (signal != SIGINT && !proc_catches(shell, SIGVTALRM))) {
        return proc_catches(shell, signal);
    }
    char *script = shell_script(shell->pid);
    /* The signals end the line of the trap, or the line that closes its quote. */
    char *pattern = alloc_printf("^([^#]*\\<trap\\>.*|[^#'\"]*['\"]([ \t]+[A-Z0-9]+)*)"
                                 "[ \t]+((SIG)?%s|%d)\\>[^'\"]*$",
                                 sigabbrev_np(signal), signal);
    bool traps = script && strstr(script, "trap") && matches(script, pattern);
    free(pattern);
    free(script);
    return traps;
}

bool shell_uses_kill(const char *script)
{
    return matches(script, "^[^#]*\\<(p?kill|killall)\\>");
}

bool shell_may_retry(const char *script)
{
    return matches(script, "^[^#]*(\\<(break|until|PIPESTATUS)\\>|\\<(while|if) +!|\\|\\||\\$\\?|"
                           "&& *(exit|return)|\\<if +python)");
}

bool shell_command_has_pipeline(char *const *command)
{
    if (fnmatch("@(*.sh|@(|ba|da|z|k)sh)", basename(command[0]), FNM_EXTMATCH) != 0) {
        return false;
    }
    static const char pipeline[] = "^[^#]*[^|#]\\|&? *[^|]";
    bool found = false;
    for (char *const *word = command; *word && !found; word++) {
        char start[SCRIPT_START_SIZE] = "";
        int fd =
            fnmatch("*.sh", *word, 0) == 0 ? open(*word, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
        found = matches(fd >= 0 && read(fd, start, sizeof start - 1) > 0 ? start : *word, pipeline);
        if (fd >= 0) {
            close(fd);
        }
    }
    return found;
}

bool shell_sends_signals(pid_t shell)
{
    char *script = shell_script(shell);
    bool sends = script && shell_uses_kill(script);
    free(script);
    return sends;
}

bool shell_has_fallback_for(const char *script, const char *program)
{
    const char *named = strstr(script, program);
    const char *fallback = named ? strstr(named, "||") : NULL;
    const char *end = named;
    while (fallback && (end = strchrnul(end + 1, '\n')) < fallback && end[-1] == '\\') {
    }
    return fallback && fallback < end;
}

bool shell_may_end_early(const char *script)
{
    return !*script ||
           matches(script, "^[^#]*(\\<set\\>.* -[a-z]*e|errexit|&&|\\<exit\\>|\\<ERR\\>)");
}

bool shell_ends_with(const char *script, const char *program)
{
    char *copy = alloc_copy(script);
    for (char *joint; (joint = strstr(copy, "\\\n"));) {
        joint[0] = joint[1] = ' ';
    }
    bool named = false;
    int mentions = 0;
    char *rest = copy;
    for (char *line; (line = strsep(&rest, "\n"));) {
        line += strspn(line, " \t\r");
        if (*line && *line != '#') {
            for (const char *at = line; (at = strstr(at, program)); at++) {
                mentions++;
            }
            for (char *next; (next = strstr(line, "&&")) || (next = strstr(line, "; "));) {
                line = next + 2;
            }
            named = strstr(line, program) || strstr(line, "$@");
        }
    }
    free(copy);
    return named && mentions <= 1;
}
