#include "wire/message.h"

#include <signal.h>
#include <string.h>

#include "base/text.h"

bool role_name_is_valid(const char *name)
{
    size_t length = strlen(name);
    return length > 0 && length <= ROLE_NAME_MAX &&
           strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_") == length;
}

static bool hello_is_valid(const Wire__Hello *hello)
{
    uint64_t instances = 0;
    for (size_t i = 0; i < hello->n_roles && instances <= NODE_INSTANCES_MAX; i++) {
        if (!role_name_is_valid(hello->roles[i]->name) || hello->roles[i]->count == 0) {
            return false;
        }
        for (size_t earlier = 0; earlier < i; earlier++) {
            if (strcmp(hello->roles[earlier]->name, hello->roles[i]->name) == 0) {
                return false;
            }
        }
        instances += hello->roles[i]->count;
    }
    return instances <= NODE_INSTANCES_MAX;
}

static bool heartbeat_is_valid(const Wire__Heartbeat *heartbeat)
{
    for (size_t i = 0; i < heartbeat->n_samples; i++) {
        const Wire__Sample *sample = heartbeat->samples[i];
        if (sample->interval_ms > DURATION_MAX_MS || sample->section_ms > DURATION_MAX_MS) {
            return false;
        }
    }
    return true;
}

static bool event_is_valid(const Wire__Event *event)
{
    const Wire__Diagnosis *diagnosis = event->diagnosis;
    bool ends =
        event->kind == WIRE__EVENT__KIND__EXITED || event->kind == WIRE__EVENT__KIND__RANK_ENDED;
    if (diagnosis ? diagnosis->verdict > VERDICT_FATAL || diagnosis->blame > BLAME_VICTIM
                  : ends && event->exit_code != 0) {
        return false;
    }
    int least_rank = event->kind == WIRE__EVENT__KIND__RANK_ATTACHED ? 0 : -1;
    return event->rank >= least_rank && event->rank < RANKS_MAX && event->exit_code >= -1 &&
           event->exit_code <= 255;
}

static bool guest_is_valid(const Wire__Guest *guest)
{
    return role_name_is_valid(guest->role) && guest->index < RANKS_MAX && guest->rank < RANKS_MAX &&
           (unsigned)guest->retries <= WIRE__GUEST__RETRIES__SPENT;
}

static bool ends_a_process(int signal)
{
    return signal == SIGTERM || signal == SIGINT || signal == SIGHUP || signal == SIGKILL;
}

bool message_is_valid(const Wire__Message *message)
{
    switch (message->body_case) {
    case WIRE__MESSAGE__BODY_HELLO:
        return hello_is_valid(message->hello);
    case WIRE__MESSAGE__BODY_HEARTBEAT:
        return heartbeat_is_valid(message->heartbeat);
    case WIRE__MESSAGE__BODY_EVENT:
        return event_is_valid(message->event);
    case WIRE__MESSAGE__BODY_GUEST:
        return guest_is_valid(message->guest);
    case WIRE__MESSAGE__BODY_QUERY:
        return message->query->kind != WIRE__QUERY__KIND__STOP ||
               ends_a_process(message->query->signal);
    case WIRE__MESSAGE__BODY_STOP:
        return ends_a_process(message->stop->signal) && message->stop->grace_ms <= DURATION_MAX_MS;
    case WIRE__MESSAGE__BODY__NOT_SET:
        return false;
    default:
        return true;
    }
}

Wire__Diagnosis diagnosis_to_wire(const struct diagnosis *diagnosis)
{
    Wire__Diagnosis wire = WIRE__DIAGNOSIS__INIT;
    wire.found = diagnosis->found;
    wire.verdict = diagnosis->verdict;
    wire.blame = diagnosis->blame;
    wire.rank = diagnosis->rank;
    wire.category = (char *)diagnosis->category;
    wire.fingerprint = (char *)diagnosis->fingerprint;
    wire.error = (char *)diagnosis->error;
    wire.location = (char *)diagnosis->location;
    return wire;
}

struct diagnosis diagnosis_from_wire(const Wire__Diagnosis *wire)
{
    struct diagnosis diagnosis = {.found = wire->found,
                                  .verdict = (enum verdict)wire->verdict,
                                  .blame = (enum blame)wire->blame,
                                  .rank = wire->rank < 0 ? -1 : wire->rank};
    TEXT_COPY_CLEAN(diagnosis.category, wire->category);
    TEXT_COPY_CLEAN(diagnosis.fingerprint, wire->fingerprint);
    TEXT_COPY_CLEAN(diagnosis.error, wire->error);
    TEXT_COPY_CLEAN(diagnosis.location, wire->location);
    return diagnosis;
}
