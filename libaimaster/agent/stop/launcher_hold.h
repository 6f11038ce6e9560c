/* An inner launcher, such as torchrun or mpirun, kills its other ranks as soon as one fails. While
 * one of them is saving, the launcher's main thread is held, for up to --grace-period.
 *
 * It is held by ptrace. SIGSTOP would be seen by its parent, and `script` or a shell with job
 * control would then act on it. It would also stop the thread that runs torchrun's store. */
#pragma once

#include "base/proc.h"

struct attempt;
struct attached;

struct launcher_hold {
    struct process launcher; /* its pid is 0 unless it is held */
    uint64_t began_ms;       /* when the first rank failed, or 0 */
    uint64_t steps;          /* of all ranks, at that time */
};

/* Finds the launcher of a rank that has just attached, and of its peers. */
void launcher_hold_note_attach(struct attached *attached);

/* Holds the launcher if this rank has failed. To be called first of all when it may have. */
void launcher_hold_begin(struct attached *attached);

/* Lets the launcher go on, unless a rank is saving. To be called right after saving_scan. */
void launcher_hold_review(struct attempt *attempt);
