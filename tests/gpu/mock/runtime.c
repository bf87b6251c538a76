/* Mock of CUDA's runtime, shared or static, under programs that nvcc has compiled. */
#include "mock.h"

#define RUNTIME_CALL(name, parameters)                                              \
    if (cuInit(0)) return cudaErrorNoDevice;                                        \
    CALL(CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_RUNTIME_TRACE_CBID_##name, parameters)

static struct registration {
    const void *stub;
    struct function function;
} kernels[16];

static __thread struct {
    dim3 grid, block;
    size_t shared_bytes;
    void *stream;
} configuration;
static __thread cudaError_t last_error;

void **__cudaRegisterFatBinary(void *code) { return code; }
void __cudaRegisterFatBinaryEnd(void **module) {}
void __cudaUnregisterFatBinary(void **module) {}
char __cudaInitModule(void **module) { return 1; }

void __cudaRegisterFunction(void **module, const char *stub, char *code, const char *name) {
    static int count;
    kernels[count++] = (struct registration){stub, {name}};
}

cudaError_t __cudaGetKernel(struct function **function, const void *stub) {
    for (struct registration *kernel = kernels; kernel->stub; kernel++)
        if (kernel->stub == stub) *function = &kernel->function;
    return cudaSuccess;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, void *stream) {
    configuration = (__typeof__(configuration)){grid, block, shared_bytes, stream};
    return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared_bytes, void **stream) {
    *grid = configuration.grid, *block = configuration.block;
    *shared_bytes = configuration.shared_bytes, *stream = configuration.stream;
    return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(void *function, dim3 grid, dim3 block, void **arguments, size_t shared_bytes, cudaStream_t stream) {
    if (cuInit(0)) return last_error = cudaErrorNoDevice;
    RUNTIME_CALL(cudaLaunchKernel_v7000, NULL);
    return (cudaError_t)cuLaunchKernel(function, grid.x, grid.y, grid.z, block.x, block.y, block.z, shared_bytes, stream, arguments, NULL);
}

cudaError_t cudaGetLastError(void) { return last_error; }

cudaError_t cudaGetDeviceCount(int *count) { return (cudaError_t)(cuInit(0) ?: cuDeviceGetCount(count)); }

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device) {
    return (cudaError_t)cuDeviceGetAttribute(value, (CUdevice_attribute)attribute, device);
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, const void *kernel, int threads,
                                                                   size_t shared_bytes, unsigned flags) {
    return cudaErrorNotSupported;
}

cudaError_t cudaSetDevice(int device) {
    RUNTIME_CALL(cudaSetDevice_v3020, NULL);
    return mock_device = device, cudaSuccess;
}

cudaError_t cudaMalloc(void **memory, size_t bytes) {
    RUNTIME_CALL(cudaMalloc_v3020, &((cudaMalloc_v3020_params){memory, bytes}));
    return (cudaError_t)cuMemAlloc((CUdeviceptr *)memory, bytes);
}

cudaError_t cudaHostAlloc(void **memory, size_t bytes, unsigned flags) {
    RUNTIME_CALL(cudaHostAlloc_v3020, &((cudaHostAlloc_v3020_params){memory, bytes, flags}));
    return (cudaError_t)cuMemAllocHost(memory, bytes);
}

cudaError_t cudaMallocManaged(void **memory, size_t bytes, unsigned flags) {
    RUNTIME_CALL(cudaMallocManaged_v6000, &((cudaMallocManaged_v6000_params){memory, bytes, flags}));
    return (cudaError_t)cuMemAllocManaged((CUdeviceptr *)memory, bytes, flags);
}

cudaError_t cudaFree(void *memory) {
    RUNTIME_CALL(cudaFree_v3020, NULL);
    return (cudaError_t)cuMemFree((CUdeviceptr)memory);
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind) {
    RUNTIME_CALL(cudaMemcpy_v3020, NULL);
    if (kind == cudaMemcpyHostToDevice) cuMemcpyHtoDAsync((CUdeviceptr)to, from, bytes, NULL);
    else cuMemcpyDtoHAsync(to, (CUdeviceptr)from, bytes, NULL);
    return mock_wait_until(mock_get_free_time_ns(DEFAULT_STREAM)), cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind, cudaStream_t stream) {
    RUNTIME_CALL(cudaMemcpyAsync_v3020, NULL);
    if (kind == cudaMemcpyHostToDevice) return (cudaError_t)cuMemcpyHtoDAsync((CUdeviceptr)to, from, bytes, stream);
    return (cudaError_t)cuMemcpyDtoHAsync(to, (CUdeviceptr)from, bytes, stream);
}

cudaError_t cudaMemset(void *memory, int value, size_t bytes) {
    RUNTIME_CALL(cudaMemset_v3020, NULL);
    return (cudaError_t)cuMemsetD8((CUdeviceptr)memory, value, bytes);
}

cudaError_t cudaDeviceSynchronize(void) {
    RUNTIME_CALL(cudaDeviceSynchronize_v3020, NULL);
    return (cudaError_t)cuCtxSynchronize();
}

cudaError_t cudaDeviceReset(void) {
    RUNTIME_CALL(cudaDeviceReset_v3020, NULL);
    if (mock_tool.on_reset) mock_tool.on_reset();
    return cudaSuccess;
}

cudaError_t cudaStreamCreate(cudaStream_t *stream) {
    static uintptr_t last = 12;
    RUNTIME_CALL(cudaStreamCreate_v3020, NULL);
    return *stream = (cudaStream_t)__atomic_add_fetch(&last, 1, __ATOMIC_RELAXED), cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
    RUNTIME_CALL(cudaStreamQuery_v3020, NULL);
    return read_clock_ns() < mock_get_free_time_ns(get_stream_id(stream)) ? cudaErrorNotReady : cudaSuccess;
}

struct CUevent_st {
    uint32_t id;
    uint64_t completion_ns;
};

static cudaError_t emit_synchronisation(CUpti_ActivitySynchronizationType type, uint32_t stream, uint32_t event) {
    mock_emit((struct operation){CUPTI_ACTIVITY_KIND_SYNCHRONIZATION, .subtype = type, .stream = stream, .event = event});
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    RUNTIME_CALL(cudaStreamSynchronize_v3020, NULL);
    mock_wait_until(mock_get_free_time_ns(get_stream_id(stream)));
    return emit_synchronisation(CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_STREAM_SYNCHRONIZE, get_stream_id(stream), -1);
}

cudaError_t cudaEventCreate(cudaEvent_t *event) {
    static uint32_t last_id;
    *event = calloc(1, sizeof **event);
    return (*event)->id = __atomic_add_fetch(&last_id, 1, __ATOMIC_RELAXED), cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    RUNTIME_CALL(cudaEventRecord_v3020, NULL);
    event->completion_ns = mock_get_free_time_ns(get_stream_id(stream));
    mock_emit((struct operation){CUPTI_ACTIVITY_KIND_CUDA_EVENT, .stream = get_stream_id(stream), .event = event->id});
    return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
    RUNTIME_CALL(cudaEventQuery_v3020, NULL);
    return read_clock_ns() < event->completion_ns ? cudaErrorNotReady : cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    RUNTIME_CALL(cudaEventSynchronize_v3020, NULL);
    mock_wait_until(event->completion_ns);
    return emit_synchronisation(CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_EVENT_SYNCHRONIZE, -1, event->id);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
    RUNTIME_CALL(cudaStreamWaitEvent_v3020, NULL);
    mock_delay_stream(get_stream_id(stream), event->completion_ns);
    return emit_synchronisation(CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_STREAM_WAIT_EVENT, get_stream_id(stream), event->id);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    return mock_capture = calloc(1, sizeof *mock_capture), cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    return *graph = (cudaGraph_t)mock_capture, mock_capture = NULL, cudaSuccess;
}

cudaError_t cudaGraphCreate(cudaGraph_t *graph, unsigned flags) { return cudaSuccess; }

cudaError_t cudaGraphConditionalHandleCreate(cudaGraphConditionalHandle *handle, cudaGraph_t graph, unsigned value, unsigned flags) {
    RUNTIME_CALL(cudaGraphConditionalHandleCreate_v12030, NULL);
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *ready, cudaGraph_t graph, unsigned long long flags) {
    RUNTIME_CALL(cudaGraphInstantiate_v12000, NULL);
    return *ready = (cudaGraphExec_t)graph, cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t ready, cudaStream_t stream) {
    RUNTIME_CALL(cudaGraphLaunch_v10000, NULL);
    const struct graph *graph = (const void *)ready;
    for (int i = 0; i < graph->count; i++) mock_submit(graph->nodes[i], graph->nodes[i].end_ns);
    return cudaSuccess;
}
