/* Who has left the common path, among ranks that wait for each other. */
#pragma once

#include "diagnosis/hang/suspects.h"

/* Finds the call that most of the cycle are in or past, and marks as culprits those
 * that never entered it. Being past it counts, since some ranks get through a
 * broadcast that another skips, and wait in the next call. False if there are none. */
bool outliers_blame(struct suspects *suspects);
