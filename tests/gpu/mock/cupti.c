/* Mock of libcupti. It aborts when a rule of NVIDIA's headers is broken, where the real one might hang or crash. */
#include <pthread.h>
#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

#include "call_names.h" /* generated from NVIDIA's headers */
#include "records.h"
#include "mock.h"

#define REQUIRE(condition) \
    if (!(condition)) fprintf(stderr, "mock CUPTI: %s: %s\n", __func__, #condition), abort()
#define REQUIRE_ALIVE REQUIRE(owner == getpid() && !has_ended)

static struct buffer {
    uint8_t *memory;
    size_t bytes, used_bytes;
    uint64_t done_ns;
    struct buffer *next;
} *oldest, *current;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pid_t owner;
static bool has_ended, is_kind_enabled[64], is_call_enabled[CUPTI_CB_DOMAIN_SIZE][2048];
static __thread bool is_in_buffer_callback;
static CUpti_CallbackFunc subscriber;
static CUpti_BuffersCallbackRequestFunc request;
static CUpti_BuffersCallbackCompleteFunc complete;
static int64_t clock_offset_ns;
static size_t dropped, operation_count;

static void mark_ended(void) { has_ended = true; }

__attribute__((constructor)) static void initialise_cupti(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    clock_offset_ns = now.tv_sec * 1000000000l + now.tv_nsec - read_clock_ns();
    owner = getpid();
    atexit(mark_ended);
}

static size_t get_record_size(CUpti_ActivityKind kind) {
    if (kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) return sizeof(KernelRecord);
    if (kind == CUPTI_ACTIVITY_KIND_CUDA_EVENT) return sizeof(EventRecord);
    if (kind == CUPTI_ACTIVITY_KIND_SYNCHRONIZATION) return sizeof(SynchronisationRecord);
    if (kind == CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER) return sizeof(MigrationRecord);
    if (kind == CUPTI_ACTIVITY_KIND_MEMCPY2) return sizeof(PeerCopyRecord);
    return kind == CUPTI_ACTIVITY_KIND_MEMCPY ? sizeof(CopyRecord) : sizeof(MemsetRecord);
}

static void erase_times(struct buffer *buffer, uint64_t after_ns) {
    for (uint8_t *at = buffer->memory; at < buffer->memory + buffer->used_bytes; at += get_record_size(((CUpti_Activity *)at)->kind)) {
        KernelRecord *record = (void *)at; /* the other kinds have their times at the same offset */
        if (record->kind == CUPTI_ACTIVITY_KIND_CUDA_EVENT || record->kind == CUPTI_ACTIVITY_KIND_SYNCHRONIZATION) continue;
        if (record->end - clock_offset_ns > after_ns) record->start = record->end = 0;
    }
}

/* Only buffers whose work is done are delivered, unless forced. */
static void deliver_buffers(bool includes_current, bool is_forced) {
    static pthread_mutex_t delivering = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&delivering);
    for (bool is_last = false; !is_last;) {
        pthread_mutex_lock(&lock);
        struct buffer *buffer = oldest;
        bool is_ready = buffer && (includes_current || buffer != current) && (is_forced || buffer->done_ns <= read_clock_ns());
        is_last = !is_ready || buffer == current;
        if (is_ready && !(oldest = buffer->next)) current = NULL;
        pthread_mutex_unlock(&lock);
        if (!is_ready) break;
        if (is_forced) erase_times(buffer, read_clock_ns());
        is_in_buffer_callback = true;
        complete(NULL, 0, buffer->memory, buffer->bytes, buffer->used_bytes);
        is_in_buffer_callback = false;
        free(buffer);
    }
    pthread_mutex_unlock(&delivering);
}

static void *run_delivery_thread(void *unused) {
    while (!has_ended) usleep(2000), deliver_buffers(false, false);
    return unused;
}

static void *reserve_record(size_t bytes, uint64_t done_ns) {
    if (!current || current->used_bytes + bytes > current->bytes) {
        struct buffer requested = {0};
        size_t max_records;
        request(&requested.memory, &requested.bytes, &max_records);
        if (!requested.memory) return NULL;
        REQUIRE((uintptr_t)requested.memory % 8 == 0);
        struct buffer *added = memcpy(malloc(sizeof requested), &requested, sizeof requested);
        current = *(current ? &current->next : &oldest) = added;
    }
    current->done_ns = MAX(current->done_ns, done_ns);
    current->used_bytes += bytes;
    return current->memory + current->used_bytes - bytes;
}

static void on_work(const struct operation *work) {
    if (!is_kind_enabled[work->kind] || has_ended) return;
    pthread_mutex_lock(&lock);
    bool is_dropped = ++operation_count % 4 == 0 && is_fault_injected("drop");
    void *record = is_dropped ? NULL : reserve_record(get_record_size(work->kind), work->end_ns);
#define COMMON .kind = work->kind, .start = work->start_ns + clock_offset_ns, .end = work->end_ns + clock_offset_ns, \
               .deviceId = work->device, .contextId = 1, .streamId = work->stream, .correlationId = work->correlation
#define COPY .bytes = work->bytes, .copyKind = work->copy_kind, .srcKind = work->source_kind, .dstKind = work->destination_kind
#define ORDERING .kind = work->kind, .correlationId = work->correlation, .contextId = 1, .streamId = work->stream
    if (!record) dropped++;
    else if (work->kind == CUPTI_ACTIVITY_KIND_CUDA_EVENT) *(EventRecord *)record = (EventRecord){ORDERING, .eventId = work->event};
    else if (work->kind == CUPTI_ACTIVITY_KIND_SYNCHRONIZATION)
        *(SynchronisationRecord *)record = (SynchronisationRecord){ORDERING, .type = work->subtype, .cudaEventId = work->event};
    else if (work->kind == CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER) *(MigrationRecord *)record = (MigrationRecord){
        work->kind, work->subtype, work->bytes, work->start_ns + clock_offset_ns, work->end_ns + clock_offset_ns,
        .srcId = work->device, .dstId = work->device};
    else if (work->kind == CUPTI_ACTIVITY_KIND_MEMCPY) *(CopyRecord *)record = (CopyRecord){COMMON, COPY};
    else if (work->kind == CUPTI_ACTIVITY_KIND_MEMCPY2) *(PeerCopyRecord *)record = (PeerCopyRecord){COMMON, COPY};
    else if (work->kind == CUPTI_ACTIVITY_KIND_MEMSET) *(MemsetRecord *)record = (MemsetRecord){COMMON, .value = 0x01010101, .bytes = work->bytes};
    else *(KernelRecord *)record = (KernelRecord){
        COMMON, .name = work->name, .registersPerThread = 24, .dynamicSharedMemory = work->shared_bytes,
        .gridX = work->grid[0], .gridY = work->grid[1], .gridZ = work->grid[2],
        .blockX = work->block[0], .blockY = work->block[1], .blockZ = work->block[2]};
    pthread_mutex_unlock(&lock);
    if (operation_count == 2 && is_fault_injected("fatal")) {
        subscriber(NULL, CUPTI_CB_DOMAIN_STATE, CUPTI_CBID_STATE_FATAL_ERROR, &(CUpti_StateData){0});
        has_ended = true;
    }
}

static void on_reset(void) {
    pthread_mutex_lock(&lock);
    for (struct buffer *buffer = oldest; buffer; buffer = buffer->next) erase_times(buffer, 0);
    pthread_mutex_unlock(&lock);
}

static void on_call(CUpti_CallbackDomain domain, CUpti_CallbackId id, CUpti_ApiCallbackSite site, const void *parameters, uint32_t correlation) {
    if (!subscriber || !is_call_enabled[domain][id] || has_ended) return;
    CUpti_CallbackData data = {.callbackSite = site, .functionName = CALL_NAMES[domain][id], .functionParams = parameters,
                               .correlationId = correlation};
    subscriber(NULL, domain, id, &data);
}

CUptiResult cuptiGetVersion(uint32_t *version) {
    *version = is_fault_injected("future") ? 140000 : is_fault_injected("12.4") ? 22 : CUPTI_API_VERSION;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetResultString(CUptiResult result, const char **text) { return *text = "CUPTI_ERROR_MOCK", CUPTI_SUCCESS; }

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc callback, void *user_data) {
    REQUIRE_ALIVE;
    if (subscriber || is_fault_injected("other_profiler")) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    subscriber = callback;
    mock_tool = (struct tool){on_call, on_work, on_reset};
    return *handle = (void *)&subscriber, CUPTI_SUCCESS;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle handle) {
    REQUIRE_ALIVE;
    memset(is_call_enabled, 0, sizeof is_call_enabled);
    return subscriber = NULL, CUPTI_SUCCESS;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char **name) {
    return id < 2048 && (*name = CALL_NAMES[domain][id]) ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiEnableCallback(uint32_t enable, CUpti_SubscriberHandle handle, CUpti_CallbackDomain domain, CUpti_CallbackId id) {
    REQUIRE(handle == (void *)&subscriber);
    return is_call_enabled[domain][id] = enable, CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc read_clock) {
    REQUIRE(subscriber && !memchr(is_kind_enabled, true, sizeof is_kind_enabled));
    int64_t offset_ns = read_clock() - read_clock_ns();
    return clock_offset_ns = labs(offset_ns) < 1000000000 ? 0 : offset_ns, CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc requested, CUpti_BuffersCallbackCompleteFunc completed) {
    REQUIRE(subscriber);
    request = requested, complete = completed;
    pthread_t worker;
    return pthread_create(&worker, NULL, run_delivery_thread, NULL);
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
    REQUIRE(request && kind != CUPTI_ACTIVITY_KIND_KERNEL);
    if (is_fault_injected("unsupported") && kind == CUPTI_ACTIVITY_KIND_MEMSET) return CUPTI_ERROR_NOT_COMPATIBLE;
    return is_kind_enabled[kind] = true, CUPTI_SUCCESS;
}

CUptiResult cuptiActivityConfigureUnifiedMemoryCounter(CUpti_ActivityUnifiedMemoryCounterConfig *configs, uint32_t count) {
    REQUIRE(!is_kind_enabled[CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER]);
    return is_fault_injected("no_migration_records") ? CUPTI_ERROR_UM_PROFILING_NOT_SUPPORTED : CUPTI_SUCCESS;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
    REQUIRE_ALIVE;
    return is_kind_enabled[kind] = false, CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t flag) {
    REQUIRE(!is_in_buffer_callback && owner == getpid() && (!has_ended || is_fault_injected("fatal")));
    while (is_fault_injected("hang")) sleep(1);
    return deliver_buffers(true, flag & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED), CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t used_bytes, CUpti_Activity **record) {
    uint8_t *next = *record ? (uint8_t *)*record + get_record_size((*record)->kind) : buffer;
    return next < buffer + used_bytes ? (*record = (void *)next, CUPTI_SUCCESS) : CUPTI_ERROR_MAX_LIMIT_REACHED;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t stream, size_t *count) {
    pthread_mutex_lock(&lock);
    *count = dropped, dropped = 0;
    pthread_mutex_unlock(&lock);
    return CUPTI_SUCCESS;
}
