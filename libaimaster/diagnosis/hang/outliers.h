/* Among ranks that wait for each other, finds those that made a different call from the
 * majority. */
#pragma once

#include "diagnosis/hang/suspects.h"

/* Finds the call that most ranks of the cycle are in or past, and marks as culprits those that
 * never entered it. Being past it counts, since some ranks get through a broadcast that another
 * skips, and wait in the next call. Returns false if it marks none. */
bool outliers_blame(struct suspects *suspects);
