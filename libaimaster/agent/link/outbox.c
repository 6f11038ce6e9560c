#include "agent/link/outbox.h"

#include <string.h>
#include <sys/param.h>

#define EVENTS_MAX 100000
#define MESSAGES_UNTIL 10000 /* the rest of the room is kept for starts, exits and errors */
#define BATCH 256

uint64_t outbox_last(const struct outbox *outbox)
{
    return outbox->kept + outbox->events.count;
}

bool outbox_put(struct outbox *outbox, const Wire__Event *event)
{
    if (outbox->events.count >=
        (event->kind == WIRE__EVENT__KIND__MESSAGE ? MESSAGES_UNTIL : EVENTS_MAX)) {
        return false;
    }
    uint8_t *bytes = alloc(wire__event__get_packed_size(event));
    Wire__Event *copy = wire__event__unpack(NULL, wire__event__pack(event, bytes), bytes);
    free(bytes);
    if (!copy) {
        abort();
    }
    token_mask(copy->text, strlen(copy->text));
    if (copy->diagnosis) {
        token_mask(copy->diagnosis->error, strlen(copy->diagnosis->error));
    }
    ARRAY_PUSH(outbox->events, copy);
    return true;
}

void outbox_flush(struct outbox *outbox, struct channel *channel, uint64_t now_ms)
{
    while (outbox->sent < outbox_last(outbox)) {
        Wire__Events batch = WIRE__EVENTS__INIT;
        batch.first = outbox->sent + 1;
        batch.now_ms = now_ms;
        batch.events = outbox->events.items + (outbox->sent - outbox->kept);
        batch.n_events = MIN(outbox_last(outbox) - outbox->sent, BATCH);
        channel_send(channel, NULL, WIRE_MESSAGE(EVENTS, events, &batch));
        outbox->sent += batch.n_events;
    }
}

static void drop_first(struct outbox *outbox, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        wire__event__free_unpacked(outbox->events.items[i], NULL);
    }
    outbox->events.count -= count;
    if (count > 0) {
        memmove(outbox->events.items, outbox->events.items + count,
                outbox->events.count * sizeof(Wire__Event *));
    }
    outbox->kept += count;
}

void outbox_take_ack(struct outbox *outbox, const Wire__Ack *ack)
{
    /* A journal that was restored from a backup knows fewer events than we have discarded. The
     * events that are left are then renumbered to follow its last. */
    bool behind = ack->received < outbox->kept;
    if (behind) {
        outbox->kept = ack->received;
    }
    outbox->received = MIN(ack->received, outbox_last(outbox));
    uint64_t kept = MIN(ack->kept, outbox->received);
    drop_first(outbox, kept > outbox->kept ? kept - outbox->kept : 0);
    outbox->sent = ack->resend || behind ? outbox->received : MAX(outbox->sent, outbox->received);
}

void outbox_free(struct outbox *outbox)
{
    drop_first(outbox, outbox->events.count);
    free(outbox->events.items);
}
