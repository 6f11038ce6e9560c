/* Changing a byte mostly breaks a message's lengths, and so tests only the decoder. Most
 * mutations here change a field or move a record, which leaves something for the policy. */
#include <string.h>
#include <sys/param.h>

#include "aimaster.pb-c.h"
#include "base/alloc.h"
#include "input.h"
#include "scenario.h"

#define RECORDS_MAX 64
#define MESSAGE_MAX 4096
#define TEXT_MAX 700

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);

extern const ProtobufCMessageDescriptor aimaster__evidence__descriptor;

static uint64_t state;

static size_t below(size_t count)
{
    return draw(&state, 0, count - 1);
}

static uint64_t any_number(void)
{
    static const uint64_t edges[] = {15,      137,           255,       2000,      1 << 24,
                                     1 << 30, (1 << 30) - 1, INT32_MAX, INT64_MAX, UINT32_MAX};
    size_t kind = below(10);
    return kind < 5   ? below(4)
           : kind < 7 ? below(16)
           : kind < 8 ? -below(3)
                      : edges[below(COUNT_OF(edges))];
}

static void mutate_text(char **text, const void *initial)
{
    static const char *const words[] = {"worker-0",     "worker-1",  "worker-2", "ps-0",
                                        "chief-0",      "worker",    "ps",       "chief",
                                        "gpu_hardware", "evaluator", ""};
    char changed[TEXT_MAX + 1] = "";
    size_t length = strnlen(*text, TEXT_MAX);
    memcpy(changed, *text, length);
    changed[LLVMFuzzerMutate((uint8_t *)changed, length, TEXT_MAX)] = '\0';
    if (*text != initial) {
        free(*text);
    }
    *text = alloc_copy(below(2) ? words[below(COUNT_OF(words))] : changed);
}

static void mutate_message(ProtobufCMessage *message);

/* Returns the new size, or 0 if the bytes are no such message or the result would not fit. */
/* NOLINTNEXTLINE(misc-no-recursion): as deep as the schema */
static size_t mutate_packed(const ProtobufCMessageDescriptor *type, const uint8_t *bytes,
                            size_t size, uint8_t out[MESSAGE_MAX])
{
    ProtobufCMessage *message = protobuf_c_message_unpack(type, NULL, size, bytes);
    if (!message) {
        return 0;
    }
    mutate_message(message);
    bool fits = protobuf_c_message_get_packed_size(message) <= MESSAGE_MAX;
    size = fits ? protobuf_c_message_pack(message, out) : 0;
    protobuf_c_message_free_unpacked(message, NULL);
    return size;
}

static ProtobufCMessage *copy_of(const ProtobufCMessageDescriptor *type,
                                 const ProtobufCMessage *original)
{
    uint8_t *bytes = alloc(original ? protobuf_c_message_get_packed_size(original) + 1 : 1);
    size_t size = original ? protobuf_c_message_pack(original, bytes) : 0;
    ProtobufCMessage *copy = protobuf_c_message_unpack(type, NULL, size, bytes);
    free(bytes);
    return copy;
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static void mutate_value(const ProtobufCFieldDescriptor *field, void *value)
{
    uint64_t number = any_number();
    if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
        ProtobufCMessage **inner = value;
        *inner = *inner ? *inner : copy_of(field->descriptor, NULL);
        mutate_message(*inner);
    } else if (field->type == PROTOBUF_C_TYPE_STRING) {
        mutate_text(value, field->default_value);
    } else if (field->type == PROTOBUF_C_TYPE_BYTES) {
        ProtobufCBinaryData *evidence = value;
        uint8_t *changed = alloc(MESSAGE_MAX);
        evidence->len =
            mutate_packed(&aimaster__evidence__descriptor, evidence->data, evidence->len, changed);
        free(evidence->data);
        evidence->data = changed;
    } else if (field->type == PROTOBUF_C_TYPE_UINT64 || field->type == PROTOBUF_C_TYPE_SINT64) {
        *(uint64_t *)value = number;
    } else {
        *(uint32_t *)value = (uint32_t)(field->type == PROTOBUF_C_TYPE_BOOL ? number & 1 : number);
    }
}

/* Only lists of messages grow, by a copy of one that they have. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static void mutate_list(const ProtobufCFieldDescriptor *field, void *list, size_t *count)
{
    if (field->type != PROTOBUF_C_TYPE_MESSAGE) {
        if (*count > 0 && field->type == PROTOBUF_C_TYPE_UINT32) {
            mutate_value(field, *(uint32_t **)list + below(*count));
        }
        return;
    }
    ProtobufCMessage ***items = list;
    if (*count == 0 || below(5) == 0) {
        ProtobufCMessage *copy =
            copy_of(field->descriptor, *count ? (*items)[below(*count)] : NULL);
        ProtobufCMessage **longer = alloc((*count + 1) * sizeof *longer);
        for (size_t i = 0; i < *count; i++) {
            longer[i] = (*items)[i];
        }
        longer[(*count)++] = copy;
        free(*items);
        *items = longer;
    }
    mutate_message((*items)[below(*count)]);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static void mutate_message(ProtobufCMessage *message)
{
    const ProtobufCMessageDescriptor *type = message->descriptor;
    if (type->n_fields == 0) {
        return;
    }
    const ProtobufCFieldDescriptor *field = &type->fields[below(type->n_fields)];
    if (type == &wire__message__descriptor) {
        field =
            protobuf_c_message_descriptor_get_field(type, ((Wire__Message *)message)->body_case);
    }
    char *base = (char *)message;
    if (field && field->label == PROTOBUF_C_LABEL_REPEATED) {
        mutate_list(field, base + field->offset, (size_t *)(base + field->quantifier_offset));
    } else if (field) {
        mutate_value(field, base + field->offset);
    }
}

static void mutate_records(struct record *records, size_t *count, uint8_t room[MESSAGE_MAX])
{
    struct record *chosen = &records[below(*count)];
    struct record *other = &records[below(*count)];
    size_t kind = below(10);
    if (kind == 0) {
        chosen->sender = (uint8_t)below(256);
    } else if (kind == 1) {
        chosen->prelude = (uint8_t)below(256);
    } else if (kind == 2) {
        memmove(chosen, chosen + 1, (size_t)(records + --*count - chosen) * sizeof *chosen);
    } else if (kind == 3 && *count < RECORDS_MAX) {
        struct record copy = *other;
        memmove(chosen + 1, chosen, (size_t)(records + (*count)++ - chosen) * sizeof *chosen);
        *chosen = copy;
    } else {
        chosen->size = mutate_packed(&wire__message__descriptor, chosen->bytes, chosen->size, room);
        chosen->bytes = room;
    }
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed)
{
    state = seed;
    if (size <= RECORD_HEAD || below(5) == 0) {
        return LLVMFuzzerMutate(data, size, capacity);
    }
    uint8_t *before = memcpy(alloc(size), data, size);
    struct record records[RECORDS_MAX];
    size_t count = 0;
    for (const uint8_t *at = before + 1;
         count < RECORDS_MAX && record_read(&at, before + size, &records[count]);) {
        count++;
    }
    uint8_t room[MESSAGE_MAX];
    mutate_records(records, &count, room);
    data[0] ^= below(10) == 0 ? 1 << below(8) : 0;
    size_t length = 1;
    for (size_t i = 0; i < count && length + RECORD_HEAD + records[i].size <= capacity; i++) {
        const struct record *record = &records[i];
        const uint8_t head[] = {record->sender, record->prelude, record->size & 0xff,
                                (uint8_t)(record->size >> 8)};
        memcpy(data + length, head, sizeof head);
        memcpy(data + length + sizeof head, record->bytes, record->size);
        length += sizeof head + record->size;
    }
    free(before);
    return length;
}
