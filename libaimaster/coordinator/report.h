/* The document of docs/report.md. */
#pragma once

#include <jansson.h>

#include "coordinator/archive.h"

#define REPORT_FORMAT 1
#define REPORT_LOST "Lost" /* a status that only readers give: see run_dir_liveness.h */
#define REPORT_STYLE (JSON_INDENT(1) | JSON_REAL_PRECISION(9))

/* Why something that reached the coordinator or an agent was not used. */
enum drop {
    DROP_UNAUTHENTICATED,
    DROP_MALFORMED,
    DROP_OVERSIZED,
    DROP_TOO_FREQUENT,
    DROP_PAGE,
    DROPS
};
extern const char *const drop_names[DROPS];

/* What the report holds besides the policy's state. */
struct report_frame {
    const char *address;
    const char *http; /* or NULL */
    const char *run_dir;
    char *logs; /* those of the first seat that is taken */

    uint64_t started_ms;
    json_t *messages;
    uint64_t dropped[DROPS];
    const json_t *previous;
    struct archive archive;
    uint64_t edition; /* how often report.json has been written */
};

/* The part of a frame that the journal keeps, with the job's counts of incidents. A new string. */
char *report_frame_save(const struct report_frame *frame, const struct job *job);
bool report_frame_restore(struct report_frame *frame, const void *text, size_t size,
                          size_t *incidents, size_t *left_out);

/* "Alive", "Suspect", "Leaving", "Spare" or "Retired"; of a vacant seat, "Lost" or "Missing". */
const char *report_node_state(const struct node *node);
const char *report_slot_state(const struct slot *slot);

/* Returns false if it lacks incidents, because the archive cannot be read. */
bool report_put(FILE *out, const struct job *job, const struct report_frame *frame);

/* A new string, or NULL if it would lack incidents. */
#define REPORT_UNREADABLE "the coordinator cannot read its older incidents from the run directory"
char *report_text(const struct job *job, const struct report_frame *frame);

/* Of the text, which is never held whole. */
uint64_t report_hash(const struct job *job, const struct report_frame *frame);

/* A JSON string of any bytes, and of a time since 1970. */
json_t *report_string(const char *text);
json_t *report_time(uint64_t wall_ms);

/* As report_string, with nothing masked: for a path or an id that readers use. */
json_t *report_name(const char *text);

/* A string of the object, or "" if it has none. */
const char *report_field(const json_t *object, const char *key);

/* Masks the secrets in the free text of a report, an event or a message that was read from a file.
 * The build that wrote it may have masked less. */
void report_mask(json_t *object);

/* Why this is no report that we can read, or NULL. */
const char *report_flaw(const json_t *report);

/* How many incidents came before the first in the report's list. */
size_t report_incidents_left_out(const json_t *report);

bool report_is_final(const json_t *report);

/* Gives a new job the history of the unfinished one in `report`, where there is no journal. */
void report_restore(const json_t *report, struct job *job);

const char *incident_kind_name(enum incident_kind kind);
const char *job_status_name(enum job_status status);
const char *instance_state_name(enum instance_state state);
const char *rank_state_name(enum rank_state state);

json_t *report_incident(const struct incident *incident);
char *report_incident_text(const struct incident *incident); /* a new string, of one line */

/* For report_put: "incidents", "nodes", "instances" and "ranks", each after a comma. */
bool report_put_lists(FILE *out, const struct job *job, const struct report_frame *frame);
