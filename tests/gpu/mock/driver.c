/* Mock of libcuda.so.1. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "mock.h"

#define DRIVER_CALL(name, parameters) CALL(CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_##name, parameters)

enum { PINNED_BYTES_PER_NS = 10, PAGEABLE_BYTES_PER_NS = 5, DEVICE_BYTES_PER_NS = 1000, ALLOCATION_NS = 300000 };
enum { FP64_PER_NS = 10000, FP32_PER_NS = 20000, LAUNCH_NS = 10000, LATENCY_NS = 20000, SLOW_START_CLOCKS = CLOCKS_PER_SEC * 4 / 10 };

struct tool mock_tool;
__thread uint32_t mock_device;
__thread struct graph *mock_capture;

static __thread uint32_t depth, correlation;
static uint64_t free_at_ns[ALL_STREAMS + 1], submitted_ns;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool has_started, has_slow_launches;
static void *pinned[16];
static struct {
    char *memory;
    size_t bytes;
    bool is_on_device;
} managed;

/* The driver's call inside one of the runtime's shares its correlation ID. */
struct call mock_enter(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *parameters) {
    static uint32_t last_correlation;
    if (depth++ == 0) correlation = __atomic_add_fetch(&last_correlation, 1, __ATOMIC_RELAXED);
    if (mock_tool.on_call) mock_tool.on_call(domain, id, CUPTI_API_ENTER, parameters, correlation);
    return (struct call){domain, id, parameters};
}

void mock_leave(const struct call *call) {
    if (mock_tool.on_call) mock_tool.on_call(call->domain, call->id, CUPTI_API_EXIT, call->parameters, correlation);
    depth--;
}

void mock_submit(struct operation operation, uint64_t length_ns) {
    operation.end_ns = length_ns;
    if (mock_capture) return (void)(mock_capture->nodes[mock_capture->count++] = operation);
    pthread_mutex_lock(&lock);
    uint64_t arrival_ns = read_clock_ns() + LATENCY_NS, *free_at = &free_at_ns[operation.stream];
    operation.start_ns = *free_at > arrival_ns ? *free_at : arrival_ns;
    if (operation.wait_for_peers) length_ns += operation.wait_for_peers(operation.start_ns) - operation.start_ns;
    submitted_ns += length_ns;
    *free_at = operation.end_ns = operation.start_ns + length_ns;
    if (*free_at > free_at_ns[ALL_STREAMS]) free_at_ns[ALL_STREAMS] = *free_at;
    pthread_mutex_unlock(&lock);
    mock_emit(operation);
}

void mock_delay_stream(uint32_t stream, uint64_t until_ns) {
    pthread_mutex_lock(&lock);
    if (free_at_ns[stream] < until_ns) free_at_ns[stream] = until_ns;
    pthread_mutex_unlock(&lock);
}

void mock_emit(struct operation operation) {
    operation.device = mock_device, operation.correlation = correlation;
    if (mock_tool.on_work) mock_tool.on_work(&operation);
}

uint64_t mock_get_free_time_ns(uint32_t stream) { return __atomic_load_n(&free_at_ns[stream], __ATOMIC_RELAXED); }

/* Spins, as the real driver does. */
void mock_wait_until(uint64_t time_ns) {
    while (read_clock_ns() < time_ns)
        for (volatile int i = 0; i < 100; i++) continue;
}

static void *run_driver_thread(void *unused) {
    for (;;) usleep(50000);
    return unused;
}

static void start_driver(void) {
    pthread_t helper;
    pthread_create(&helper, NULL, run_driver_thread, NULL);
    const char *path = getenv("CUDA_INJECTION64_PATH");
    void *library = path ? dlopen(path, RTLD_NOW) : NULL;
    int (*inject)(void) = library ? dlsym(library, "InitializeInjection") : NULL;
    if (inject) inject();
    while (is_fault_injected("slow_start") && clock() < SLOW_START_CLOCKS) getppid();
    has_slow_launches = is_fault_injected("slow_launches"); /* as real ones are; ten million of those would take too long */
    has_started = true;
}

CUresult cuInit(unsigned flags) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (has_started) return CUDA_SUCCESS;
    if (is_fault_injected("no_gpu")) return CUDA_ERROR_NO_DEVICE;
    if (is_fault_injected("stub")) return CUDA_ERROR_STUB_LIBRARY;
    if (is_fault_injected("mismatch")) return CUDA_ERROR_SYSTEM_DRIVER_MISMATCH;
    return pthread_once(&once, start_driver);
}

CUresult cuDriverGetVersion(int *version) { return *version = is_fault_injected("driver_12") ? 12080 : CUDA_VERSION, CUDA_SUCCESS; }
CUresult cuGetErrorName(CUresult error, const char **name) { return *name = "CUDA_ERROR_MOCK", CUDA_SUCCESS; }

/* There are two devices. CUDA_VISIBLE_DEVICES may name one. */
CUresult cuDeviceGetCount(int *count) {
    if (!has_started) abort();
    return *count = getenv("CUDA_VISIBLE_DEVICES") ? 1 : 2, CUDA_SUCCESS;
}
CUresult cuDeviceGet(CUdevice *device, int number) { return *device = number, CUDA_SUCCESS; }
CUresult cuDeviceGetName(char *name, int length, CUdevice device) { return snprintf(name, length, "Mock GPU"), CUDA_SUCCESS; }
CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) { return *bytes = 16ul << 30, CUDA_SUCCESS; }
CUresult cuDeviceGetUuid_v2(CUuuid *identity, CUdevice device) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    return memset(identity, 0xa0 + (visible ? atoi(visible) : device), sizeof *identity), CUDA_SUCCESS;
}
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    static const int VALUES[CU_DEVICE_ATTRIBUTE_MAX] = { /* an A100 with 100 multiprocessors */
        [CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE] = 40 << 20,
        [CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT] = 100,
        [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR] = 8,
        [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR] = 2048,
        [CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR] = 32,
        [CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR] = 65536,
        [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR] = 164 << 10,
        [CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK] = 1024,
    };
    if (!VALUES[attribute]) abort();
    return *value = VALUES[attribute], CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    *context = (CUcontext)(intptr_t)(device + 1);
    return is_fault_injected("exclusive") && device == 0 ? CUDA_ERROR_DEVICE_UNAVAILABLE : CUDA_SUCCESS;
}
CUresult cuDevicePrimaryCtxRelease(CUdevice device) { return CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext context) { return mock_device = (intptr_t)context - 1, CUDA_SUCCESS; }

CUresult cuMemAlloc(CUdeviceptr *memory, size_t bytes) {
    DRIVER_CALL(cuMemAlloc_v2, &((cuMemAlloc_v2_params){memory, bytes}));
    mock_wait_until(read_clock_ns() + ALLOCATION_NS);
    return *memory = 0x7000000000, CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr memory) {
    DRIVER_CALL(cuMemFree_v2, NULL);
    mock_wait_until(read_clock_ns() + ALLOCATION_NS);
    return CUDA_SUCCESS;
}

CUresult cuMemAllocHost(void **memory, size_t bytes) {
    static int count;
    return *memory = pinned[count++ % 16] = calloc(1, bytes), CUDA_SUCCESS;
}

CUresult cuMemAllocManaged(CUdeviceptr *memory, size_t bytes, unsigned flags) {
    managed.bytes = bytes;
    return *memory = (CUdeviceptr)(managed.memory = calloc(1, bytes)), CUDA_SUCCESS;
}

static void migrate_allocation(CUpti_ActivityUnifiedMemoryCounterKind direction) {
    uint64_t start_ns = read_clock_ns(), end_ns = start_ns + managed.bytes / PINNED_BYTES_PER_NS;
    mock_wait_until(end_ns);
    mock_emit((struct operation){CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER, start_ns, end_ns, managed.bytes, .subtype = direction});
}

/* A non-zero first byte shows that the host has written the managed allocation since the last kernel. */
static void migrate_managed_memory(void) {
    if (!managed.memory || !managed.memory[0]) return;
    if (managed.is_on_device) migrate_allocation(CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_DTOH);
    migrate_allocation(CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_HTOD);
    managed.memory[0] = 0, managed.is_on_device = true;
}

CUresult cuMemFreeHost(void *memory) { return CUDA_SUCCESS; }

static void submit_copy(uint8_t copy_kind, const void *host, size_t bytes, CUstream stream) {
    uint8_t host_kind = CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE, device_kind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
    for (int i = 0; i < 16; i++)
        if (pinned[i] == host) host_kind = CUPTI_ACTIVITY_MEMORY_KIND_PINNED;
    bool is_in = copy_kind == CUPTI_ACTIVITY_MEMCPY_KIND_HTOD;
    struct operation operation = {CUPTI_ACTIVITY_KIND_MEMCPY, .bytes = bytes, .stream = get_stream_id(stream), .copy_kind = copy_kind,
                                  .source_kind = is_in ? host_kind : device_kind, .destination_kind = is_in ? device_kind : host_kind};
    mock_submit(operation, bytes / (host_kind == CUPTI_ACTIVITY_MEMORY_KIND_PINNED ? PINNED_BYTES_PER_NS : PAGEABLE_BYTES_PER_NS));
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr device, const void *host, size_t bytes, CUstream stream) {
    DRIVER_CALL(cuMemcpyHtoDAsync_v2, NULL);
    return submit_copy(CUPTI_ACTIVITY_MEMCPY_KIND_HTOD, host, bytes, stream), CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync(void *host, CUdeviceptr device, size_t bytes, CUstream stream) {
    DRIVER_CALL(cuMemcpyDtoHAsync_v2, NULL);
    return submit_copy(CUPTI_ACTIVITY_MEMCPY_KIND_DTOH, host, bytes, stream), CUDA_SUCCESS;
}

CUresult cuMemcpyPeer(CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context, size_t bytes) {
    DRIVER_CALL(cuMemcpyPeer, NULL);
    struct operation operation = {CUPTI_ACTIVITY_KIND_MEMCPY2, .bytes = bytes, .stream = DEFAULT_STREAM,
                                  .copy_kind = CUPTI_ACTIVITY_MEMCPY_KIND_PTOP};
    return mock_submit(operation, bytes / PINNED_BYTES_PER_NS), CUDA_SUCCESS;
}

CUresult cuMemsetD8(CUdeviceptr device, unsigned char value, size_t bytes) {
    DRIVER_CALL(cuMemsetD8_v2, NULL);
    struct operation operation = {CUPTI_ACTIVITY_KIND_MEMSET, .bytes = bytes, .stream = DEFAULT_STREAM};
    return mock_submit(operation, bytes / DEVICE_BYTES_PER_NS), CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *code) { return *module = (CUmodule)strdup(code), CUDA_SUCCESS; }
CUresult cuModuleUnload(CUmodule module) { return CUDA_SUCCESS; }
CUresult cuModuleGetFunction(CUfunction *result, CUmodule module, const char *name) {
    struct function *function = malloc(sizeof *function);
    *function = (struct function){strdup(name), strstr((const char *)module, name)};
    *result = (CUfunction)function;
    return function->code ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

static uint64_t count_in_kernel(const struct function *function, const char *instruction) {
    uint64_t count = 0;
    for (const char *at = function->code; (at = strstr(at, instruction)) && at < strstr(function->code, "ret;"); at++) count++;
    return count;
}

/* A kernel in PTX runs at the device's peak rates. If it has a loop, its first argument is the iteration count. */
uint64_t mock_compute_kernel_ns(const struct function *function, uint64_t threads, void **arguments) {
    uint64_t first = *(uint64_t *)arguments[0];
    if (!function->code) return first;
    double flops_ns = 2.0 * count_in_kernel(function, "fma.rn.f64") / FP64_PER_NS + 2.0 * count_in_kernel(function, "fma.rn.f32") / FP32_PER_NS;
    double bytes_ns = 16.0 * count_in_kernel(function, ".global.v2.f64") / DEVICE_BYTES_PER_NS;
    return threads * (count_in_kernel(function, " bra ") ? first : 1) * (bytes_ns > flops_ns ? bytes_ns : flops_ns);
}

CUresult cuLaunchKernel(CUfunction kernel, unsigned x, unsigned y, unsigned z, unsigned width, unsigned height, unsigned layers,
                        unsigned shared_bytes, CUstream stream, void **arguments, void **extra) {
    DRIVER_CALL(cuLaunchKernel, NULL);
    if (has_slow_launches) mock_wait_until(read_clock_ns() + LAUNCH_NS);
    migrate_managed_memory();
    const struct function *function = (const void *)kernel;
    struct operation operation = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, .stream = get_stream_id(stream), .name = function->name,
                                  .grid = {x, y, z}, .block = {width, height, layers}, .shared_bytes = shared_bytes,
                                  .wait_for_peers = function->wait_for_peers};
    mock_submit(operation, mock_compute_kernel_ns(function, 1ul * x * y * z * width * height * layers, arguments));
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
    DRIVER_CALL(cuCtxSynchronize, NULL);
    mock_wait_until(mock_get_free_time_ns(ALL_STREAMS));
    mock_emit((struct operation){CUPTI_ACTIVITY_KIND_SYNCHRONIZATION, .subtype = CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_CONTEXT_SYNCHRONIZE});
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) { return *event = calloc(1, sizeof(uint64_t)), CUDA_SUCCESS; }
CUresult cuEventDestroy(CUevent event) { return free(event), CUDA_SUCCESS; }
/* The events' clock runs only while there is work, so that a busy host changes no result. */
CUresult cuEventRecord(CUevent event, CUstream stream) { return *(uint64_t *)event = submitted_ns, CUDA_SUCCESS; }
CUresult cuEventSynchronize(CUevent event) { return CUDA_SUCCESS; }
#undef cuEventElapsedTime /* the first version, which drivers of both 12 and 13 have */
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    return *milliseconds = (*(uint64_t *)end - *(uint64_t *)start) / 1e6, CUDA_SUCCESS;
}
