/* Feeds a transcript a log of any size in bounded time.
 *
 * The last few megabytes are read whole. Before them, so is the output around
 * anything that marks a death; the rest is sampled, which is enough to show
 * whether training went on. */
#pragma once

#include "diagnosis/transcript.h"

struct skim;

struct skim *skim_new(struct transcript *transcript);

/* Room for the next bytes of the log: at least one. */
char *skim_room(struct skim *skim, size_t *capacity);
void skim_add(struct skim *skim, size_t size);

/* Feeds what is left, and frees the skim. */
void skim_finish(struct skim *skim);
