/* Names for addresses in another process, through libdw. */
#pragma once

#include "diagnosis/evidence.h"

struct symbol_request {
    uint64_t address;
    struct evidence_frame *frame;
};

struct symbol_requests {
    struct symbol_request *items;
    size_t count;
};

/* Sets each frame's file and function. An address that no symbol covers is
 * given as its offset in the file, which is the same in every process. */
void symbols_resolve(int32_t pid, struct symbol_requests *requests);
