/* Who this process is, and which job it belongs to. */
#pragma once

#include "page.h"

#include <stddef.h>

/* Writes the fields that are written once. */
void identity_fill(struct page *page, int32_t rank, int32_t world_size);

/* How much of the page, from its start, holds anything. */
size_t identity_used_size(const struct page *page);
