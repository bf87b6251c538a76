#include "gpu/cuda/host_calls.h"

#include <string.h>

#include "core/diagnostics.h"
#include "core/timing.h"
#include "gpu/common/origins.h"
#include "gpu/cuda/buffers.h"
#include "gpu/cuda/nccl.h"
#include "gpu/cuda/session.h"
#include "trace/storage.h"

enum { LAUNCH_SLOTS = 1 << 19 };
enum trait { IS_SIZED = 1, SUBMITS_WORK = 2, ORDERS_WORK = 4 };

#define SIZED(name, group, kind) [CALL_##name] = IS_SIZED,
#define SUBMITTING(name, group, kind) [CALL_##name] = SUBMITS_WORK,
#define ORDERING(name, group, kind) [CALL_##name] = ORDERS_WORK,
static const uint8_t TRAITS[CALL_COUNT] = {
    SIZED_CUDA_CALLS(SIZED) SUBMITTING_CUDA_CALLS(SUBMITTING) ORDERING_CUDA_CALLS(ORDERING)
};

static uint16_t calls_by_id[DOMAIN_RUNTIME + 1][MAX_CALLBACK_IDS];
/* A ring of recent launches, indexed by the low bits of the correlation ID. */
static struct launch_slot {
    uint64_t correlation_and_origin, ticks; /* see HAS_COLLECTIVE */
} *launches;
/* A parallel ring, so that a program without NCCL does not touch its pages. */
static struct collective_launch *collective_launches;
enum { HAS_COLLECTIVE = 1 << 16 }; /* a flag beside the origin: the slot of `collective_launches` is valid */

static THREAD_LOCAL struct open_call {
    uint32_t origin, domain, id; /* `domain` is 0 outside calls */
    struct collective_launch collective;
} open_call;

bool allocate_host_call_tables(void) {
    launches = allocate_pages(LAUNCH_SLOTS * sizeof *launches);
    collective_launches = allocate_pages(LAUNCH_SLOTS * sizeof *collective_launches);
    return launches && collective_launches && allocate_origin_tables();
}

/* CUPTI's names end in versions and stream modes, as in cudaMemcpy_ptds_v7000. */
static enum call find_call_by_name(const char *name) {
#define X(name, group, kind) {#name, CALL_##name},
    static const struct {
        char name[36];
        uint16_t call;
    } KNOWN[] = {CUDA_CALLS(X)};
#undef X
    name += strspn(name, "_");
    size_t length = strcspn(name, "_");
    enum call family = CALL_user_code;
    for (size_t i = 0; i < ARRAY_LENGTH(KNOWN); i++) {
        size_t stem = strcspn(KNOWN[i].name, "_");
        if (strncmp(name, KNOWN[i].name, stem) != 0) continue;
        if (KNOWN[i].name[stem]) family = KNOWN[i].call;
        else if (stem == length) return KNOWN[i].call;
    }
    return family;
}

/* Each CUDA release adds callback IDs, so calls are selected by name. */
int enable_host_call_callbacks(void *subscriber) {
    int result = RESULT_NOT_INITIALIZED;
    bool is_any_enabled = false;
    for (uint32_t domain = DOMAIN_DRIVER; domain <= DOMAIN_RUNTIME; domain++) {
        const char *name;
        for (uint32_t id = 1; id < MAX_CALLBACK_IDS; id++) {
            if (cupti.GetCallbackName(domain, id, &name) || !(calls_by_id[domain][id] = find_call_by_name(name))) continue;
            result = cupti.EnableCallback(true, subscriber, domain, id);
            is_any_enabled |= !result;
        }
    }
    return is_any_enabled ? RESULT_SUCCESS : result;
}

static void store_launch(uint32_t correlation, uint32_t origin, uint64_t time_ticks) {
    struct launch_slot *slot = &launches[correlation % LAUNCH_SLOTS];
    slot->ticks = time_ticks;
    if (unlikely(open_call.collective.collective)) {
        collective_launches[correlation % LAUNCH_SLOTS] = open_call.collective;
        origin |= HAS_COLLECTIVE;
    }
    STORE(slot->correlation_and_origin, (uint64_t)correlation << 32 | origin);
}

struct launch find_launch(uint32_t correlation) {
    const struct launch_slot *slot = &launches[correlation % LAUNCH_SLOTS];
    uint64_t packed = LOAD(slot->correlation_and_origin);
    uint32_t origin = packed >> 32 == correlation ? (uint16_t)packed : 0;
    if (!origin) return (struct launch){.phase = phase_get_clock().phase};
    struct launch launch = {.origin = origin, .phase = get_origin_phase(origin), .ticks = slot->ticks};
    if (packed & HAS_COLLECTIVE) launch.collective = collective_launches[correlation % LAUNCH_SLOTS];
    return launch;
}

/* The call has no wrapper on the stack. Between its entry and exit callbacks, nested calls are not timed. */
static void begin_call(struct thread *thread, enum call call) {
    thread->frame = NO_FRAME;
    SIGNAL_FENCE();
    close_user_interval(thread, read_ticks());
    open_call.origin = find_origin_on_stack(thread, call);
    thread->call = call;
}

static void end_call(struct thread *thread, uint64_t allocated_bytes) {
    open_call.domain = open_call.collective.collective = 0;
    count_origin_call(open_call.origin, read_ticks() - thread->interval_start_ticks, allocated_bytes);
    call_end(thread, thread->call, thread->address, (struct traffic){0});
}

void abandon_host_call(void) {
    if (current_thread && open_call.domain) end_call(current_thread, 0);
}

static void prepare_for_call(enum call call) {
    if (call == CALL_cudaDeviceReset || call == CALL_cuDevicePrimaryCtxReset || call == CALL_cuCtxDestroy) {
        flush_buffers(FLUSH_COMPLETED); /* a context's timestamps are kept in its memory */
    } else if (call == CALL_cudaMallocManaged || call == CALL_cuMemAllocManaged) {
        enable_migration_records();
    } else if (call == CALL_cudaGraphConditionalHandleCreate || call == CALL_cuGraphConditionalHandleCreate) {
        if (cupti.version >= VERSION_12_8)
            SET_DIAGNOSTIC(gpu, "a graph has conditional nodes, whose kernels CUPTI may report only in part");
        else
            stop_activity_records("a graph has conditional nodes, which can crash this CUPTI, so later GPU work was not measured");
    }
}

static bool is_kernel_launch(enum call call) {
    return call == CALL_cudaLaunchKernel || call == CALL_cudaLaunchKernelExC || call == CALL_cuLaunchKernel ||
           call == CALL_cuLaunchKernelEx;
}

static void handle_call_entry(uint32_t domain, uint32_t id, const struct api_event *event) {
    enum call call = calls_by_id[domain][id];
    struct thread *thread = current_thread;
    bool submits_work = TRAITS[call] & SUBMITS_WORK;
    if (submits_work) notify_work_submitted();
    if (thread && !open_call.domain && enter_probe()) {
        begin_call(thread, call);
        open_call.domain = domain, open_call.id = id;
        if (is_kernel_launch(call)) open_call.collective = describe_nccl_launch((uintptr_t)event->context);
    }
    if (!submits_work && !(TRAITS[call] & ORDERS_WORK && trace_is_open())) {
        prepare_for_call(call);
    } else if (thread && open_call.domain) {
        /* A driver call nested in a runtime call may have a separate correlation ID. */
        store_launch(event->correlation, open_call.origin, thread->interval_start_ticks);
    } else if (thread && thread->call != CALL_user_code) {
        /* An MPI or OpenMP call submits the work, and the host time remains charged to that call. */
        store_launch(event->correlation, find_origin_at_site(thread), read_ticks());
    }
}

void handle_host_call_event(uint32_t domain, uint32_t id, const struct api_event *event) {
    if (unlikely(id >= MAX_CALLBACK_IDS || !calls_by_id[domain][id])) return;
    PRESERVE_ERRNO;
    if (event->site == SITE_ENTER) {
        if (likely(LOAD(cuda_is_measured))) handle_call_entry(domain, id, event);
    } else if (current_thread && open_call.domain == domain && open_call.id == id) {
        const struct allocation_parameters *parameters = event->parameters;
        end_call(current_thread, TRAITS[current_thread->call] & IS_SIZED && parameters ? parameters->bytes : 0);
    }
}
