/* The files that the agent holds for one Python process under --warm-restart.
 * The process opens them as /proc/AGENT/fd/N, so it inherits no descriptor, and
 * nothing is left on any disk. Its half is probes/python/warm_*.py.
 *
 * AIMASTER_LEDGER="NOTES RECORDS BANS SOURCES"
 *   NOTES    a pipe, for lines of "KIND TEXT" to the agent
 *   RECORDS  what it has imported. Only its standby reads that
 *   BANS     imports that cannot be done ahead. One file serves all of an instance's attempts
 *   SOURCES  the name and the text of each warm_*.py, terminated. They are not in the library,
 *            which every process loads */
#pragma once

#include <stdbool.h>

#include "agent/launch/environment.h"

struct ledger {
    int notes;
    int records;
    int bans;
    int sources;
};

/* Shares the bans of `earlier`, if that is not NULL. Returns NULL with errno if it fails. */
struct ledger *ledger_new(const struct ledger *earlier);
void ledger_free(struct ledger *ledger);

/* A copy of `environment` with AIMASTER_LEDGER, which `more` overrides: NAME=value strings,
 * which it takes, and then NULL. */
struct environment ledger_environment(const struct ledger *ledger,
                                      const struct environment *environment, char **more);

/* Calls `hear` with each note that has come. */
void ledger_read_notes(const struct ledger *ledger,
                       void (*hear)(void *data, const char *kind, const char *text), void *data);

#define LEDGER_PATH "/proc/%d/fd/%d"
