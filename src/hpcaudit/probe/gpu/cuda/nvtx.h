/* The part of NVTX's binary interface that the probe uses. tests/gpu/programs/layouts.c checks it against NVIDIA's. */
#pragma once
#include "core/base.h"

enum { TABLE_CALLBACKS = 1, MODULE_CORE = 1, MODULE_DOMAINS = 5 };
enum { SLOT_START_EX = 4, SLOT_START_A, SLOT_START_W, SLOT_END, SLOT_PUSH_EX, SLOT_PUSH_A, SLOT_PUSH_W, SLOT_POP };
enum {
    SLOT_DOMAIN_START = 2, SLOT_DOMAIN_END, SLOT_DOMAIN_PUSH, SLOT_DOMAIN_POP,
    SLOT_REGISTER_A = 10, SLOT_REGISTER_W, SLOT_CREATE_A, SLOT_CREATE_W,
};
enum { MESSAGE_NARROW = 1, MESSAGE_WIDE, MESSAGE_REGISTERED };

enum { MODULE_PAYLOAD = 2, SLOT_REGISTER_SCHEMA = 0, SLOT_PUSH_PAYLOAD = 3, SLOT_POP_PAYLOAD = 4 };
enum { FIELD_UINT64 = 18, FIELD_SIZE = 22, FIRST_STATIC_SCHEMA_ID = 1 << 24, PAYLOAD_WITH_SCHEMA = (int32_t)0xDFBD0009 };

struct range_payload {
    uint64_t schema_id;
    size_t bytes;
    const void *data;
};

struct range_attributes {
    uint16_t version, bytes;
    uint32_t unused[3];
    int32_t payload_kind, payload_count;
    const struct range_payload *payloads; /* only with PAYLOAD_WITH_SCHEMA */
    int32_t message_kind;
    const void *message;
};

struct payload_field {
    uint64_t flags, type;
    const char *name, *description;
    uint64_t array_length, offset;
    const void *unused[2];
};

struct payload_schema {
    uint64_t unused_1[4];
    const struct payload_field *fields;
    size_t field_count, unused_2[2];
    uint64_t id;
};

/* An NVTX extension, whose function slots the tool fills in. */
struct extension_module {
    uint16_t version, bytes, id, compatibility_id;
    size_t segment_count;
    struct extension_segment {
        size_t id, slot_count;
        void **slots;
    } *segments;
};

struct callbacks_table {
    size_t bytes;
    int (*get_slots)(int module, void ****slots, unsigned *count);
};
