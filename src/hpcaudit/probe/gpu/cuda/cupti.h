/* The part of CUPTI's binary interface that the probe uses, so that it builds without CUDA.

   Records are declared only up to the last field that the probe reads; CUPTI adds new fields at their ends. tests/gpu/programs/layouts.c
   checks every offset and number here against NVIDIA's headers. */
#pragma once
#include "core/base.h"

enum { RESULT_SUCCESS = 0, RESULT_NOT_INITIALIZED = 15, RESULT_MULTIPLE_SUBSCRIBERS = 39 };
enum { VERSION_12_0 = 18, VERSION_12_8 = 26, VERSION_AFTER_12 = 100, VERSION_13_0 = 130000, VERSION_AFTER_13 = 140000 };

/* The plain KERNEL kind, 3, would serialise kernels. */
enum { ACTIVITY_COPY = 1, ACTIVITY_MEMSET = 2, ACTIVITY_CONCURRENT_KERNEL = 10, ACTIVITY_PEER_COPY = 22 };
enum { ACTIVITY_UNIFIED_MEMORY = 25, ACTIVITY_EVENT = 36, ACTIVITY_SYNCHRONISATION = 38 };
enum { SYNCHRONISE_EVENT = 1, STREAM_WAITS_FOR_EVENT, SYNCHRONISE_STREAM, SYNCHRONISE_CONTEXT };
enum { MIGRATION_TO_DEVICE = 1, MIGRATION_TO_HOST = 2, MIGRATION_BETWEEN_DEVICES = 8, SCOPE_ALL_DEVICES = 2 };
enum { FLUSH_COMPLETED = 0, FLUSH_FORCED = 1 };
enum { DOMAIN_DRIVER = 1, DOMAIN_RUNTIME = 2, DOMAIN_STATE = 6 };
enum { STATE_FATAL_ERROR = 1, MAX_CALLBACK_IDS = 2048 };
enum { SITE_ENTER = 0, SITE_EXIT = 1 };
enum { MEMORY_PAGEABLE = 1 };
enum {
    COPY_HOST_TO_DEVICE = 1, COPY_DEVICE_TO_HOST, COPY_HOST_TO_ARRAY, COPY_ARRAY_TO_HOST, COPY_ARRAY_TO_ARRAY,
    COPY_ARRAY_TO_DEVICE, COPY_DEVICE_TO_ARRAY, COPY_DEVICE_TO_DEVICE, COPY_HOST_TO_HOST, COPY_PEER_TO_PEER,
};

struct kernel_record {
    uint32_t kind;
    uint16_t unused_1, registers;
    uint32_t unused_2[2];
    uint64_t start_ns, end_ns, unused_3;
    uint32_t device, context, stream;
    int32_t grid[3], block[3], static_shared_bytes, dynamic_shared_bytes;
    uint32_t unused_4[2], correlation;
    int64_t unused_5;
    const char *name;
};

/* Copies, peer copies and memsets. */
struct memory_record {
    uint32_t kind;
    uint8_t copy_kind, source_kind, destination_kind, unused_1; /* not in a memset */
    uint64_t bytes, start_ns, end_ns;
    uint32_t device, context, stream;
    uint32_t correlation; /* not in a peer copy */
    uint32_t unused_2[3], peer_correlation;
};

/* A transfer of unified memory. */
struct migration_record {
    uint32_t kind, direction;
    uint64_t bytes, start_ns, end_ns, unused_1;
    uint32_t source_device, destination_device;
};

struct migration_config {
    uint32_t scope, direction, device, is_enabled;
} __attribute__((aligned(8)));

/* An event was recorded in a stream. */
struct event_record {
    uint32_t kind, correlation, context, stream, event;
};

struct synchronisation_record {
    uint32_t kind, type;
    uint64_t start_ns, end_ns;
    uint32_t correlation, context, stream, event;
};

struct api_event {
    uint32_t site;
    const char *function;
    const void *parameters;
    const int *result; /* at SITE_EXIT */
    const char *kernel_symbol; /* for a launch */
    void *context;
    uint32_t unused_2;
    const void *unused_3;
    uint32_t correlation;
};

/* The start of the parameters of every call that SIZED_CUDA_CALLS lists. */
struct allocation_parameters {
    void *memory;
    size_t bytes;
};

typedef void api_callback(void *user_data, uint32_t domain, uint32_t id, const void *event);
typedef void buffer_request(uint8_t **buffer, size_t *bytes, size_t *max_records);
typedef void buffer_return(void *context, uint32_t stream, uint8_t *buffer, size_t bytes, size_t used_bytes);

/* Names lack the prefix `cupti`. Every function returns a CUptiResult. */
#define CUPTI_FUNCTIONS(X)                                                                                     \
    X(GetVersion, (uint32_t *)) X(GetResultString, (int, const char **))                                       \
    X(Subscribe, (void **, api_callback *, void *)) X(Unsubscribe, (void *))                                   \
    X(GetCallbackName, (uint32_t, uint32_t, const char **)) X(EnableCallback, (uint32_t, void *, uint32_t, uint32_t)) \
    X(ActivityRegisterTimestampCallback, (uint64_t (*)(void)))                                                 \
    X(ActivityRegisterCallbacks, (buffer_request *, buffer_return *))                                          \
    X(ActivityEnable, (uint32_t)) X(ActivityDisable, (uint32_t)) X(ActivityFlushAll, (uint32_t))               \
    X(ActivityConfigureUnifiedMemoryCounter, (struct migration_config *, uint32_t))                            \
    X(ActivityGetNextRecord, (uint8_t *, size_t, void **)) X(ActivityGetNumDroppedRecords, (void *, uint32_t, size_t *))

extern struct cupti {
    uint32_t version;
#define X(name, parameters) int(*name) parameters;
    CUPTI_FUNCTIONS(X)
#undef X
} cupti;

/* Fills in `cupti` from the program's or the site's library. On failure it sets a diagnostic and returns false. */
bool load_cupti(void);
/* Sets the diagnostic for a CUPTI call that failed with `result` during initialisation. */
void report_cupti_error(int result);
/* A function of the driver that has loaded the probe, or NULL. */
void *find_driver_function(const char *name);
