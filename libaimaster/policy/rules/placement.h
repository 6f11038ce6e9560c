/* Which node fills which slot of a supervised job. */
#pragma once

#include "policy/model/job.h"

/* The spare that would fill the slot now, or NULL. */
struct node *placement_find_successor(const struct job *job, const struct slot *slot);

void placement_fill_slots(struct job *job);

/* Gives the slot to its successor. */
void placement_replace_node(struct job *job, struct slot *slot);

/* Gives an unfit node's slot to a spare. Returns whether its instances can start now. */
bool placement_prepare_slot(struct job *job, struct slot *slot);

void placement_begin_generation(struct job *job);

/* Counts a hardware fault against the culprit's node. */
void placement_note_incident(struct job *job, const struct incident *incident);
