/* Makes and updates a job's record from the bodies of CreateJob and UpdateJob. Each function
 * returns an error, or NULL. */
#pragma once

#include "service/queue.h"

/* Whatever it returns, call job_record_free. */
json_t *submission_read(const struct queue *queue, json_t *body, struct job_record *out);

json_t *submission_update(json_t *body, struct job_record *record);
