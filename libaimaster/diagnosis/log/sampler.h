/* Feeds a transcript a log of any size in bounded time.
 *
 * The last few megabytes are read whole. Before them, so is the output around
 * anything that marks a death; the rest is sampled, which is enough to show
 * whether training went on. */
#pragma once

#include "diagnosis/log/parser.h"

struct log_sampler;

struct log_sampler *log_sampler_new(struct log_parser *parser);

/* Room for the next bytes of the log: at least one. */
char *log_sampler_buffer(struct log_sampler *sampler, size_t *capacity);
void log_sampler_add(struct log_sampler *sampler, size_t size);

/* Feeds what is left, and frees the skim. */
void log_sampler_finish(struct log_sampler *sampler);
