/* The fields of the SDK's requests: the type of each, and what becomes of it here. */
#pragma once

#include "service/job_record.h"

/* Each returns an error or NULL. It leaves in `body` only the fields that are known and say
 * something, each of its right type, and names in the ticket's events those that have no effect. */
json_t *fields_filter_creation(json_t *body, struct job_record *record);
json_t *fields_filter_update(json_t *body, struct job_record *record);
