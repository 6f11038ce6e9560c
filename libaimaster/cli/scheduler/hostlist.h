/* Slurm's lists of hosts, such as "node[01-04,07],gpu-a". */
#pragma once

/* The host at `index`, from 0, as a new string. NULL if the list is shorter, or
 * malformed up to there. The list is never expanded, so its size costs nothing. */
char *hostlist_at(const char *list, int index);
