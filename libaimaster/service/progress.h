/* Updates a job's record from what its run directory shows. */
#pragma once

#include "service/job_record.h"

/* NULL if there is none yet. */
json_t *job_record_read_report(const char *dir);

/* A waiting job is Stopped at once. Any other becomes Stopping, and the next tick of its resource
 * group stops it. */
void job_record_stop(struct job_record *record, const char *code, const char *reason);

/* For a launch that has not begun: writes the scripts, and returns whether to begin it. If not, it
 * may have ended the job. */
bool job_record_prepare(struct job_record *record, const char *dir, const char *program);

/* Call it while the job's processes may be running. Returns whether the report is final. */
bool job_record_follow(struct job_record *record, const char *dir);

/* Call it once they are gone. `loss` is the reason to give if the report has no result. */
void job_record_conclude(struct job_record *record, const char *dir, const char *loss);
