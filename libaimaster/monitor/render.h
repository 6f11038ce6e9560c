/* A snapshot as text. Any thread may render one. */
#pragma once

#include <stdio.h>

#include "monitor/snapshot.h"

/* In Prometheus's text format. */
void metrics_render(const struct snapshot *snapshot, FILE *out);
void metrics_render_gpus(const struct snapshot *snapshot, FILE *out);

/* The page with its data in it, and the data alone. */
void page_render(const struct snapshot *snapshot, FILE *out);
void page_render_data(const struct snapshot *snapshot, FILE *out);

/* The start of an incident's log.txt or stacks.txt, cleaned, as a new string; or NULL. */
char *page_read_evidence(const char *run_dir, uint64_t incident, const char *name);
