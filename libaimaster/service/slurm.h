/* Resource groups that are Slurm's partitions. A job is one batch job, with a node for each pod.
 * It is known by its name, which is the JobId, so sbatch's answer need never reach us. */
#pragma once

#include "service/queue.h"

/* Each returns what is wrong as a new string, or NULL. */
char *slurm_add_groups(struct queue *queue);

/* Asks Slurm whether the job could ever run. It waits a few seconds at the most. */
char *slurm_check_job(const struct job_record *record);

void slurm_tick(struct queue *queue);
