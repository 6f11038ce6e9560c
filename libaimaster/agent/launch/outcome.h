/* Whether an attempt has really succeeded, which its command's exit status may not tell. */
#pragma once

#include "agent/ranks/attached.h"

void outcome_note_attach(struct attached *attached);

/* A process is about to attach. To be called before the ranks that it replaces are freed. */
void outcome_note_successor(struct attempt *attempt, pid_t pid, const struct page *page);

/* To be called whenever its page is read. */
void outcome_note_sigterm(struct attached *attached);

/* Once its first process has exited. */
int outcome_exit_code(const struct attempt *attempt);

/* Warn of what an exit code of 0 hides. */
void outcome_explain(struct attempt *attempt);
void outcome_warn_of_teardown(const struct attached *attached);
