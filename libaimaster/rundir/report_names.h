/* The words that a report is both written and read with, in the order of their enums. */
#pragma once

static const char *const statuses[] = {"Creating",  "Running", "Restarting",
                                       "Succeeded", "Failed",  "Stopped"};
static const char *const kinds[] = {"failure", "hang", "exit_hang", "node_lost"};
static const char *const action_names[] = {"none", "restart_job", "restart_instance", "fail_job"};
