/* Shared by the mocks of CUDA's runtime, its driver and CUPTI. No kernel runs: a device is a set of streams,
   each with the time at which it is next free. MOCK_CUDA_FAULT names one fault to inject. */
#pragma once
#include <cupti.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

struct operation {
    CUpti_ActivityKind kind;
    uint64_t start_ns, end_ns, bytes; /* on CLOCK_MONOTONIC */
    uint32_t device, stream, correlation;
    const char *name;
    unsigned grid[3], block[3], shared_bytes;
    uint8_t copy_kind, source_kind, destination_kind;
    uint32_t subtype, event; /* the type of a synchronisation or the direction of a migration, and an event's ID */
    uint64_t (*wait_for_peers)(uint64_t start_ns);
};

struct function {
    const char *name, *code;
    /* Only for a collective kernel. Blocks until every rank has launched it, and returns the latest start. */
    uint64_t (*wait_for_peers)(uint64_t start_ns);
};

/* CUPTI fills these in. */
extern struct tool {
    void (*on_call)(CUpti_CallbackDomain, CUpti_CallbackId, CUpti_ApiCallbackSite, const void *parameters, uint32_t correlation);
    void (*on_work)(const struct operation *);
    void (*on_reset)(void);
} mock_tool;

struct call {
    CUpti_CallbackDomain domain;
    CUpti_CallbackId id;
    const void *parameters;
};
struct call mock_enter(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *parameters);
void mock_leave(const struct call *call);
#define CALL(domain, id, parameters) \
    const struct call call __attribute__((cleanup(mock_leave))) = mock_enter(domain, id, parameters)

extern __thread uint32_t mock_device;
void mock_submit(struct operation operation, uint64_t length_ns);
/* Emits a record that occupies no stream. */
void mock_emit(struct operation operation);
void mock_delay_stream(uint32_t stream, uint64_t until_ns);
uint64_t mock_get_free_time_ns(uint32_t stream);
void mock_wait_until(uint64_t time_ns);
uint64_t mock_compute_kernel_ns(const struct function *function, uint64_t threads, void **arguments);
/* While this is set, the thread's work is added to it instead of running. */
extern __thread struct graph {
    int count;
    struct operation nodes[16];
} *mock_capture;

enum { ALL_STREAMS = 1 << 16, DEFAULT_STREAM = 7 };
static inline uint32_t get_stream_id(const void *stream) { return stream ? (uintptr_t)stream : DEFAULT_STREAM; }

static inline uint64_t read_clock_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ul + now.tv_nsec;
}

static inline bool is_fault_injected(const char *name) {
    const char *fault = getenv("MOCK_CUDA_FAULT");
    return fault && strcmp(fault, name) == 0;
}
