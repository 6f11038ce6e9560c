#include "agent/stop/transfer.h"

#include "agent/ranks/activity.h"
#include "agent/stop/saving.h"
#include "job/timeouts.h"

/* A connection that has sent less carries requests, and no checkpoint. */
#define LEAST_UPLOAD (16 * 1024)

/* A file is a log if it has grown by less than a line a step, over so many steps. */
#define LOG_LINE_SIZE 512
#define LOG_STEPS 5

int transfer_compare(const void *one, const void *other)
{
    const struct transfer *a = one;
    const struct transfer *b = other;
    return a->device != b->device ? (a->device > b->device) - (a->device < b->device)
                                  : (a->inode > b->inode) - (a->inode < b->inode);
}

const struct transfer *transfer_find(const struct transfers *transfers, const struct transfer *key)
{
    return transfers->open.items ? bsearch(key, transfers->open.items, transfers->open.count,
                                           sizeof *key, transfer_compare)
                                 : NULL;
}

void transfer_note_bytes(struct transfer *transfer, uint64_t bytes, uint64_t stamp, uint64_t now_ms)
{
    if (bytes != transfer->bytes || stamp != transfer->stamp) {
        transfer->changed_ms = now_ms;
    }
    transfer->bytes = bytes;
    transfer->stamp = stamp;
    uint64_t span_ms = now_ms - transfer->window_ms;
    bool fast = is_traffic(growth(transfer->window_bytes, bytes), span_ms);
    transfer->fast_ms = fast ? now_ms : transfer->fast_ms;
    if (fast || span_ms >= SECONDS(1)) {
        transfer->window_bytes = bytes;
        transfer->window_ms = now_ms;
    }
}

void transfer_note_socket(struct transfers *transfers, struct transfer *transfer, uint64_t sent,
                          uint64_t received, uint64_t now_ms)
{
    transfers->socket_bytes += growth(transfer->bytes + transfer->received, sent + received);
    transfer->received = received;
    transfer_note_bytes(transfer, sent, 0, now_ms);
}

bool transfer_is_under_way(const struct transfer *transfer, uint64_t steps, uint64_t pause_ms,
                           uint64_t now_ms)
{
    if (transfer->ignored || !transfer->name || transfer->holder.state == 'T') {
        return false;
    }
    if (transfer->fast_ms && now_ms - transfer->fast_ms < pause_ms) {
        return true;
    }
    bool outlasts_a_step = steps != transfer->first_steps;
    uint64_t steps_open = growth(transfer->first_steps, steps);
    bool line_a_step = steps_open >= LOG_STEPS && transfer->bytes / steps_open < LOG_LINE_SIZE;
    if (transfer->log || line_a_step || (transfer->early && outlasts_a_step) ||
        (transfer->device == 0 && (transfer->bytes < LEAST_UPLOAD || outlasts_a_step))) {
        return false;
    }
    return now_ms - transfer->changed_ms <
           (transfer->early || outlasts_a_step ? SAVE_GAP_MS : SAVE_STALL_MS);
}
