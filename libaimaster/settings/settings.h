/* A node's settings decide what it would run: its command, working directory and variables, and
 * the scripts and config files that the command names. Comparing them tells the nodes of one
 * launch from a node that an earlier launch has left over.
 *
 * Values are held only as hashes keyed with the job's token. They are never stored or shown. */
#pragma once

#include "aimaster.pb-c.h"
#include "job/node_id.h"
#include "wire/token.h"

/* Reads the settings of this process, and the files as they are now. */
Wire__Settings *settings_read(char *const *command, const struct node_id *node,
                              const struct keys *keys);

/* Both accept NULL. */
Wire__Settings *settings_copy(const Wire__Settings *settings);
void settings_free(Wire__Settings *settings);

/* The rest compare a node's `own` settings with those of the `job`. Each returns a new string that
 * names what differs, as in "the variable LR, the file train.sh", or NULL if nothing does. */

/* Differences that no two nodes of one launch have, such as a learning rate. */
char *settings_conflicts(const Wire__Settings *own, const Wire__Settings *job);

/* What the node had in common with the `previous` job that it joined, but not with this one.
 * What differed then too is specific to the node, and is left out. */
char *settings_changes(const Wire__Settings *own, const Wire__Settings *job,
                       const Wire__Settings *previous);

/* Differences that the command can see, but that may be specific to the node. */
char *settings_differences(const Wire__Settings *own, const Wire__Settings *job);

/* Only the variables among those. */
char *settings_variable_differences(const Wire__Settings *own, const Wire__Settings *job);
