/* Which of an attempt's processes a signal is for. */
#pragma once

#include "base/proc.h"

struct attempt;

struct targets {
    /* Its ranks or, with none, the topmost processes that are not wrappers. */
    struct processes trainers;
    /* What runs them: shells, launchers, and programs such as `timeout`. Parents come first. */
    struct processes wrappers;
};

/* A program that only runs others. It catches a signal just to pass it on to them. */
bool targets_is_launcher(const struct process *process);

struct targets targets_find(const struct attempt *attempt, const struct processes *tree);
void targets_free(struct targets *targets);

/* Sends SIGUSR1 or SIGUSR2 to those that handle it. Returns whether there were any. */
bool targets_pass_signal(const struct attempt *attempt, const struct processes *scan, int signal);
