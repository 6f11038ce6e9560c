/* The fuzzer's input is a byte that picks the coordinator's flags, and then records: a byte
 * for the sender, one for what precedes the message, two for its size, and the message. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define RECORD_HEAD 4

struct record {
    uint8_t sender;
    uint8_t prelude;
    const uint8_t *bytes;
    size_t size;
};

/* Reads the record at *at, and moves that on. False at the end of the input. */
static inline bool record_read(const uint8_t **at, const uint8_t *end, struct record *out)
{
    if (end - *at < RECORD_HEAD) {
        return false;
    }
    const uint8_t *head = *at;
    size_t size = (size_t)head[2] | (size_t)head[3] << 8;
    size_t left = (size_t)(end - head) - RECORD_HEAD;
    *out = (struct record){head[0], head[1], head + RECORD_HEAD, size < left ? size : left};
    *at = out->bytes + out->size;
    return true;
}
