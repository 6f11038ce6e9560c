/* Events that wait for the coordinator's journal. They are numbered from 1, so
 * that each is applied once, however often connections and coordinators die. */
#pragma once

#include "base/alloc.h"
#include "wire/channel.h"

struct outbox {
    ARRAY(Wire__Event *) events; /* those after `kept` */
    uint64_t kept;
    uint64_t received;
    uint64_t sent;
};

uint64_t outbox_last(const struct outbox *outbox);

/* Keeps a copy. False if it is full. */
bool outbox_put(struct outbox *outbox, const Wire__Event *event);

void outbox_flush(struct outbox *outbox, struct channel *channel, uint64_t now_ms);
void outbox_take_ack(struct outbox *outbox, const Wire__Ack *ack);
void outbox_free(struct outbox *outbox);
