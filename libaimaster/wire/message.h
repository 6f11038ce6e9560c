/* What protobuf-c does not check in a decoded message, and its conversions. */
#pragma once

#include "aimaster.pb-c.h"
#include "diagnosis/diagnosis.h"

#define ROLE_NAME_MAX 24
#define RANKS_MAX (1 << 24)
#define NODE_INSTANCES_MAX 1024
#define DURATION_MAX_MS UINT64_C(315360000000) /* ten years: sums of durations cannot overflow */

/* Lower-case letters, digits and '_', since it becomes part of a file's name. */
bool role_name_is_valid(const char *name);

/* Whether every name and number is in range. Free text is cleaned by who uses it. */
bool message_is_valid(const Wire__Message *message);

/* The result points into `diagnosis`. */
Wire__Diagnosis diagnosis_to_wire(const struct diagnosis *diagnosis);
struct diagnosis diagnosis_from_wire(const Wire__Diagnosis *wire);
