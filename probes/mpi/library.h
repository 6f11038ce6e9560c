/* The MPI library that the host has loaded. There is no mpi.h here: Open MPI's
 * handles are pointers and MPICH's are ints, and both fit a word. */
#pragma once

#include "worker/collective.h"

#include <stddef.h>

typedef uintptr_t word;

/* Call once MPI is initialised. Nothing is counted in a library we do not know,
 * since a handle of the wrong kind would abort the job. */
void mpi_start(void);
void mpi_stop(void);

/* The rest may be called only while this is true. */
bool mpi_is_counting(void);

/* An argument as a handle: the upper half of an int's register is undefined. */
word mpi_handle(word argument);

/* The handle at `index` in an array of the host's. */
word mpi_handle_at(word array, size_t index);

bool mpi_is_proc_null(int rank);

const struct group *mpi_world(void);

/* Joins the communicator's group if need be. Communicators with the same members
 * are one group. NULL if it is null, joins two groups, or has only this rank. */
const struct group *mpi_group(word communicator);
