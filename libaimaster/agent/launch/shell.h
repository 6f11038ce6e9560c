/* What a shell's script would do, as far as its signal masks and its text tell. */
#pragma once

#include "base/proc.h"

/* A new string: the script that the process runs. NULL if it is no shell. */
char *shell_script(pid_t pid);

/* Whether the script has a trap for the signal. */
bool shell_traps(const struct process *shell, int signal);

/* Whether its script uses `kill`, as one does that passes a signal on. */
bool shell_sends_signals(pid_t shell);
bool shell_uses_kill(const char *script);

/* Whether it may run a command again because that has failed. */
bool shell_may_retry(const char *script);

/* Whether the command is a shell's script with a pipeline in it. For when that shell has exited. */
bool shell_command_has_pipeline(char *const *command);

/* Whether the program's command goes on with `||`. */
bool shell_has_fallback_for(const char *script, const char *program);

/* Whether a command that fails may end the script before its last line. */
bool shell_may_end_early(const char *script);

/* Whether its last command, and no other, names that program, or runs the script's own arguments.
 */
bool shell_ends_with(const char *script, const char *program);
