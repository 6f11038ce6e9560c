/* How sure it is that a job which makes no progress will not go on by itself. */
#pragma once

#include "diagnosis/hang/suspects.h"
#include "diagnosis/stall.h"

/* Call waits_trace first. */
enum stall stall_classify(const struct suspects *suspects);
