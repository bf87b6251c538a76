#include "gpu/cuda/nccl.h"

#include <string.h>

enum { MAX_SCHEMAS = 128 };

/* Indexed by schema ID. NCCL adds the communicator to its payloads in version 2.25, and before that names
   the size of some operations "Bytes". */
static struct payload_layout {
    uint32_t communicator_offset_plus_1, bytes_offset_plus_1; /* 0 if the payload lacks the field */
} layouts[MAX_SCHEMAS];

static THREAD_LOCAL struct nccl_thread {
    uint32_t range_depth, group_depth;
    /* The operations since the outermost ncclGroupStart, or the single operation outside a group. */
    struct batch {
        enum collective_operation operation;
        uint64_t communicator, bytes, received_bytes;
    } batch;
} state;

static struct payload_layout *find_layout(uint64_t schema_id) {
    return schema_id - FIRST_STATIC_SCHEMA_ID < MAX_SCHEMAS ? &layouts[schema_id - FIRST_STATIC_SCHEMA_ID] : NULL;
}

void register_nccl_schema(const struct payload_schema *schema) {
    struct payload_layout *layout = find_layout(schema->id);
    for (size_t i = 0; layout && schema->fields && i < schema->field_count; i++) {
        const struct payload_field *field = &schema->fields[i];
        /* After the first field, an offset of 0 requests automatic layout, which NCCL does not use for these two. */
        if (!field->name || (i && !field->offset) || (field->type != FIELD_UINT64 && field->type != FIELD_SIZE)) continue;
        if (strcmp(field->name, "NCCL communicator ID") == 0) layout->communicator_offset_plus_1 = field->offset + 1;
        bool is_size = strcmp(field->name, "Message size [bytes]") == 0 || strcmp(field->name, "Bytes") == 0;
        if (is_size) layout->bytes_offset_plus_1 = field->offset + 1;
    }
}

static bool read_field(const struct range_payload *payload, uint32_t offset_plus_1, uint64_t *value) {
    if (!offset_plus_1 || offset_plus_1 - 1 + sizeof *value > payload->bytes) return false;
    return memcpy(value, (const char *)payload->data + offset_plus_1 - 1, sizeof *value);
}

/* `name` lacks the prefix "nccl". Variants such as AllReduceConfig count as the plain operation. */
static enum collective_operation find_operation(const char *name) {
#define X(name) #name,
    static const char *const NAMES[] = {COLLECTIVE_OPERATIONS(X)};
#undef X
    if (strcmp(name, "Send") == 0 || strcmp(name, "Recv") == 0) return OPERATION_SendRecv;
    for (enum collective_operation operation = OPERATION_AllReduce; operation < OPERATION_COUNT; operation++)
        if (starts_with(name, NAMES[operation])) return operation;
    return OPERATION_Unknown;
}

static void add_to_batch(const char *name, const struct range_payload *payload) {
    const struct payload_layout *layout = payload && payload->data ? find_layout(payload->schema_id) : NULL;
    enum collective_operation operation = find_operation(name);
    uint64_t communicator = 0, bytes;
    if (!operation || !layout || !read_field(payload, layout->bytes_offset_plus_1, &bytes)) return;
    read_field(payload, layout->communicator_offset_plus_1, &communicator);
    struct batch *batch = &state.batch;
    if (!batch->operation) *batch = (struct batch){.operation = operation, .communicator = communicator};
    if (batch->operation != operation) batch->operation = OPERATION_Group;
    if (batch->communicator != communicator) batch->communicator = 0;
    *(strcmp(name, "Recv") == 0 ? &batch->received_bytes : &batch->bytes) += bytes;
}

void enter_nccl_range(const char *function, const struct range_payload *payload) {
    if (state.range_depth++ || !function || !starts_with(function, "nccl")) return;
    const char *name = function + strlen("nccl");
    if (!state.group_depth) state.batch = (struct batch){0};
    if (strcmp(name, "GroupStart") == 0) state.group_depth++;
    else if (strcmp(name, "GroupEnd") == 0) state.group_depth -= state.group_depth > 0;
    else add_to_batch(name, payload);
}

void leave_nccl_range(void) { state.range_depth -= state.range_depth > 0; }

struct collective_launch describe_nccl_launch(uintptr_t context) {
    struct batch *batch = &state.batch;
    if (likely(!state.range_depth) || !batch->operation) return (struct collective_launch){0};
    /* A batch may launch several kernels, such as one per device. The first is charged with all of its bytes. */
    uint64_t bytes = MAX(batch->bytes, batch->received_bytes);
    batch->bytes = batch->received_bytes = 0;
    return begin_collective_launch(batch->operation, batch->communicator, context, bytes);
}
