/* Moves a ticket on by what its run directory shows. */
#pragma once

#include "service/job_record.h"

/* NULL if there is none yet. */
json_t *job_record_read_report(const char *dir);

/* A waiting job is Stopped at once. Any other is Stopping, which its group then carries out. */
void job_record_stop(struct job_record *record, const char *code, const char *reason);

/* For a launch that has not begun: writes the scripts, and says whether to begin it. Otherwise
 * the ticket may have ended. */
bool job_record_prepare(struct job_record *record, const char *dir, const char *program);

/* While the job's processes may be there. Returns whether the report is final. */
bool job_record_follow(struct job_record *record, const char *dir);

/* Once they are gone. `loss` says why, in case the report does not. */
void job_record_conclude(struct job_record *record, const char *dir, const char *loss);
