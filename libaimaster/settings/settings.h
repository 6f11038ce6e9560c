/* A node's settings decide what it would run: its command, working directory and variables, and the
 * scripts and config files that the command names. The coordinator compares them to tell the nodes
 * of this launch from a node that is left over from an earlier one.
 *
 * Values are held only as hashes, keyed with the job's token. The values themselves are never
 * stored or shown. */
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

/* Differences that cannot occur between the nodes of one launch, such as in the learning rate. */
char *settings_conflicts(const Wire__Settings *own, const Wire__Settings *job);

/* Settings that the node shared with the `previous` job that it joined, but does not share with
 * this one. A setting that also differed from the previous job's is specific to the node, and is
 * left out. */
char *settings_changes(const Wire__Settings *own, const Wire__Settings *job,
                       const Wire__Settings *previous);

/* Differences in settings that the command uses. They may be specific to the node. */
char *settings_differences(const Wire__Settings *own, const Wire__Settings *job);

/* The same, but only for variables. */
char *settings_variable_differences(const Wire__Settings *own, const Wire__Settings *job);
