/* The document of docs/report.md. */
#pragma once

#include <jansson.h>

#include "policy/state.h"

#define REPORT_FORMAT 1
#define REPORT_STYLE (JSON_INDENT(1) | JSON_REAL_PRECISION(9))

/* What the report holds besides the policy's state. */
struct report_frame {
    const char *address;
    const char *run_dir;
    const char *logs;
    uint64_t started_ms;
    json_t *messages;
    const json_t *previous;
};

/* A new string. */
char *report_text(const struct job *job, const struct report_frame *frame);

/* A JSON string of any bytes, and of a time since 1970. */
json_t *report_string(const char *text);
json_t *report_time(uint64_t wall_ms);

/* A string of the object, or "" if it has none. */
const char *report_field(const json_t *object, const char *key);

/* Why this is no report that we can read, or NULL. */
const char *report_flaw(const json_t *report);

bool report_is_final(const json_t *report);

/* Gives a new job the restarts and incidents of the unfinished one in `report`. */
void report_restore(const json_t *report, struct job *job);

/* The instance's last attempt in `report`, or -1. */
int report_last_attempt(const json_t *report, const char *instance);

const char *incident_kind_name(enum incident_kind kind);
