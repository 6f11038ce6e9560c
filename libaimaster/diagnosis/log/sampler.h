/* Passes a log of any size to the parser in bounded time.
 *
 * The last few megabytes are read whole. Before them, so is the output around any line that may
 * mark a process's death. The rest is sampled, which is enough to show whether training went on. */
#pragma once

#include "diagnosis/log/parser.h"

struct log_sampler;

struct log_sampler *log_sampler_new(struct log_parser *parser);

/* Where to put the next bytes of the log. There is room for at least one. */
char *log_sampler_buffer(struct log_sampler *sampler, size_t *capacity);
void log_sampler_add(struct log_sampler *sampler, size_t size);

/* Passes on what is left, and frees the sampler. */
void log_sampler_finish(struct log_sampler *sampler);
