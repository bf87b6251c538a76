/* Records NVTX ranges as regions. NVTX calls the library that NVTX_INJECTION64_PATH names, so this needs no CUPTI. */
#include "gpu/cuda/nvtx.h"

#include <stdio.h>
#include <string.h>
#include <wchar.h>

#include "core/process.h"
#include "core/thread.h"
#include "gpu/cuda/nccl.h"

enum { MAX_OPEN_RANGES = 48, MAX_STARTED_RANGES = 8, NAME_BYTES = 256, UNMEASURED_RANGE = 1, UNTRACKED_DEPTH = -2 };
/* The `domain` of a start/end range, which is closed by its ID and not by a pop. */
#define STARTED UINTPTR_MAX

/* Registered strings and domain names. A handle is the index plus 1, since handles must not be null. */
static struct interner texts;
static uintptr_t nccl_domain = STARTED; /* its handle, once NCCL has created it */

/* NVTX has one range stack per domain; they are interleaved in this array. */
static THREAD_LOCAL struct open_ranges {
    uint32_t count, started_count, unmeasured_pushes;
    struct open_range {
        uintptr_t domain;
        uint64_t region;
    } items[MAX_OPEN_RANGES];
} *thread_ranges;

static const char *convert_to_ascii(const wchar_t *wide, char text[NAME_BYTES]) {
    size_t length = 0;
    for (; wide && wide[length] && length < NAME_BYTES - 1; length++) text[length] = wide[length] < 0x80 ? wide[length] : '?';
    text[length] = 0;
    return text;
}

static const char *get_registered_text(uintptr_t handle) {
    return handle > 1 && handle - 1 <= interner_get_count(&texts) ? interner_get_name(&texts, handle - 1) : NULL;
}

static const char *get_message(const struct range_attributes *attributes, char text[NAME_BYTES]) {
    if (!attributes || attributes->bytes < sizeof *attributes) return NULL;
    if (attributes->message_kind == MESSAGE_WIDE) return convert_to_ascii(attributes->message, text);
    if (attributes->message_kind == MESSAGE_REGISTERED) return get_registered_text((uintptr_t)attributes->message);
    return attributes->message_kind == MESSAGE_NARROW ? attributes->message : NULL;
}

static struct open_ranges *get_thread_ranges(void) {
    static struct open_ranges all[MAX_THREADS];
    if (unlikely(!thread_ranges) && current_thread) *(thread_ranges = &all[current_thread->number]) = (struct open_ranges){0};
    return current_thread ? thread_ranges : NULL;
}

static uint64_t begin_range(struct open_ranges *ranges, uintptr_t stack, uintptr_t domain, const char *message) {
    char joined[2 * NAME_BYTES];
    const char *name = message ? message : "(unnamed range)";
    if (get_registered_text(domain)) snprintf(joined, sizeof joined, "%s: %s", get_registered_text(domain), name), name = joined;
    uint64_t region = region_start(name, strlen(name));
    ranges->items[ranges->count++] = (struct open_range){stack, region};
    return region;
}

/* Closes the latest range on a stack, or the latest with that `region`. */
static bool end_range(struct open_ranges *ranges, uintptr_t stack, uint64_t region) {
    for (struct open_range *range = ranges->items + ranges->count; range-- > ranges->items;) {
        if (range->domain != stack || (region && range->region != region)) continue;
        region_stop(range->region);
        memmove(range, range + 1, (ranges->items + --ranges->count - range) * sizeof *range);
        return true;
    }
    return false;
}

/* Pushes and pops return what they would without a tool. */
static int push_range(uintptr_t domain, const char *message) {
    PRESERVE_ERRNO;
    struct open_ranges *ranges = get_thread_ranges();
    if (ranges && ranges->count < MAX_OPEN_RANGES && !ranges->unmeasured_pushes) begin_range(ranges, domain, domain, message);
    else if (ranges) ranges->unmeasured_pushes++;
    return UNTRACKED_DEPTH;
}

static int pop_domain_range(uintptr_t domain) {
    if (domain == nccl_domain) leave_nccl_range();
    struct open_ranges *ranges = get_thread_ranges();
    if (ranges && ranges->unmeasured_pushes) ranges->unmeasured_pushes--;
    else if (ranges) end_range(ranges, domain, 0);
    return UNTRACKED_DEPTH;
}

/* A range that another thread ends stays open in this thread, so MAX_STARTED_RANGES bounds the leak. */
static uint64_t start_range(uintptr_t domain, const char *message) {
    PRESERVE_ERRNO;
    struct open_ranges *ranges = get_thread_ranges();
    if (!ranges || ranges->count == MAX_OPEN_RANGES || ranges->started_count == MAX_STARTED_RANGES) return UNMEASURED_RANGE;
    ranges->started_count++;
    return begin_range(ranges, STARTED, domain, message);
}

static void end_started_range(uint64_t region) {
    struct open_ranges *ranges = get_thread_ranges();
    if (ranges && region) ranges->started_count -= end_range(ranges, STARTED, region);
}

static uintptr_t intern_text(const char *text) {
    return 1 + (text ? intern_name(&texts, hash_name(text, strlen(text)), text, strlen(text)) : 0);
}

#define SCRATCH (char[NAME_BYTES]){""}
typedef const struct range_attributes *attributes;

static int push_domain_range(uintptr_t domain, attributes event) {
    const char *message = get_message(event, SCRATCH);
    bool has_payload = message && event->payload_kind == PAYLOAD_WITH_SCHEMA && event->payload_count > 0;
    if (domain == nccl_domain) enter_nccl_range(message, has_payload ? event->payloads : NULL);
    return push_range(domain, message);
}

static uintptr_t create_domain(const char *name) {
    uintptr_t domain = intern_text(name);
    if (get_registered_text(domain) && strcmp(name, "NCCL") == 0) nccl_domain = domain;
    return domain;
}

static uint64_t register_schema(uintptr_t domain, const struct payload_schema *schema) {
    if (schema && domain == nccl_domain) register_nccl_schema(schema);
    return schema && schema->id ? schema->id : FIRST_STATIC_SCHEMA_ID;
}

static int push_with_payload(uintptr_t domain) { return push_domain_range(domain, NULL); }
static int push_ex(attributes event) { return push_domain_range(0, event); }
static int push_narrow(const char *message) { return push_range(0, message); }
static int push_wide(const wchar_t *message) { return push_range(0, convert_to_ascii(message, SCRATCH)); }
static int pop_range(void) { return pop_domain_range(0); }
static uint64_t start_domain_range(uintptr_t domain, attributes event) { return start_range(domain, get_message(event, SCRATCH)); }
static uint64_t start_ex(attributes event) { return start_domain_range(0, event); }
static uint64_t start_narrow(const char *message) { return start_range(0, message); }
static uint64_t start_wide(const wchar_t *message) { return start_range(0, convert_to_ascii(message, SCRATCH)); }
static void end_domain_range(uintptr_t domain __attribute__((unused)), uint64_t region) { end_started_range(region); }
static uintptr_t intern_wide_text(const wchar_t *text) { return intern_text(convert_to_ascii(text, SCRATCH)); }
static uintptr_t register_narrow(uintptr_t domain __attribute__((unused)), const char *text) { return intern_text(text); }
static uintptr_t register_wide(uintptr_t domain __attribute__((unused)), const wchar_t *text) { return intern_wide_text(text); }

static void fill_slots(const struct callbacks_table *table, int module, void *const *functions, unsigned function_count) {
    void ***slots = NULL;
    unsigned count = 0;
    if (!table->get_slots(module, &slots, &count) || !slots) return;
    for (unsigned i = 0; i < MIN(count, function_count); i++)
        if (functions[i] && slots[i]) *slots[i] = functions[i];
}

/* Each library that was compiled with NVTX calls this once. Slots that stay empty do nothing. */
EXPORT int InitializeInjectionNvtx2(const void *(*get_table)(uint32_t id)) {
    static void *const CORE[] = {
        [SLOT_START_EX] = start_ex, [SLOT_START_A] = start_narrow, [SLOT_START_W] = start_wide, [SLOT_END] = end_started_range,
        [SLOT_PUSH_EX] = push_ex,   [SLOT_PUSH_A] = push_narrow,   [SLOT_PUSH_W] = push_wide,   [SLOT_POP] = pop_range,
    };
    static void *const DOMAINS[] = {
        [SLOT_DOMAIN_START] = start_domain_range,  [SLOT_DOMAIN_END] = end_domain_range,    [SLOT_DOMAIN_PUSH] = push_domain_range,
        [SLOT_DOMAIN_POP] = pop_domain_range,      [SLOT_REGISTER_A] = register_narrow, [SLOT_REGISTER_W] = register_wide,
        [SLOT_CREATE_A] = create_domain,     [SLOT_CREATE_W] = intern_wide_text,
    };
    PRESERVE_ERRNO;
    process_start_once();
    static enum { EMPTY, STARTING, READY, FAILED } state;
    if (COMPARE_AND_SWAP(state, EMPTY, STARTING)) STORE(state, process.is_recorded && interner_start(&texts, 1024) ? READY : FAILED);
    while (LOAD(state) == STARTING) continue;
    const struct callbacks_table *table = get_table(TABLE_CALLBACKS);
    if (state != READY || !table || table->bytes < sizeof *table) return 0;
    fill_slots(table, MODULE_CORE, CORE, ARRAY_LENGTH(CORE));
    fill_slots(table, MODULE_DOMAINS, DOMAINS, ARRAY_LENGTH(DOMAINS));
    return 1;
}

/* Called once for each NVTX extension that a library uses. NCCL closes some ranges through the payload extension. */
EXPORT int InitializeInjectionNvtxExtension(const struct extension_module *module) {
    static void *const FUNCTIONS[] = {
        [SLOT_REGISTER_SCHEMA] = register_schema, [SLOT_PUSH_PAYLOAD] = push_with_payload, [SLOT_POP_PAYLOAD] = pop_domain_range,
    };
    if (module->id != MODULE_PAYLOAD || !module->segment_count || !texts.capacity) return 1;
    for (size_t i = 0; i < MIN(module->segments->slot_count, ARRAY_LENGTH(FUNCTIONS)); i++)
        if (FUNCTIONS[i]) module->segments->slots[i] = FUNCTIONS[i];
    return 1;
}
