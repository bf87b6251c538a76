// Programs with known launches, bytes and times, for the mock and for a real GPU. Usage: scenarios NAME [NUMBER...]
// Every kernel's first argument is the time that it takes, which is all that the mock reads.
#include <cuda_runtime.h>
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define HOST_FUNCTION extern "C" __attribute__((noinline))
#define CHECK(call) \
    if (cudaError_t error = (call)) printf("CUDA error %d at line %d\n", error, __LINE__), exit(3)

enum { SIDE = 1024, GRID_BYTES = SIDE * SIDE * sizeof(double), MICROSECOND = 1000, MILLISECOND = 1000000 };

__device__ long read_device_clock_ns() {
    long now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

__global__ void hold(long ns) {
    for (long start = read_device_clock_ns(); read_device_clock_ns() - start < ns;) continue;
}

namespace solver {
template <typename Real> __global__ void sweep(long ns, const Real *in, Real *out) {
    long start = read_device_clock_ns();
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y, at = y * SIDE + x;
    if (x > 0 && y > 0 && x < SIDE - 1 && y < SIDE - 1)
        out[at] = (in[at - 1] + in[at + 1] + in[at - SIDE] + in[at + SIDE]) / 4;
    while (at == 0 && read_device_clock_ns() - start < ns) continue;
}
}

static double read_clock_s() {
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

HOST_FUNCTION void host_work(double span_s) {
    for (double end = read_clock_s() + span_s; read_clock_s() < end;)
        for (volatile int i = 0; i < 10000; i = i + 1) continue;
}

HOST_FUNCTION void upload(double *device, const double *host) {
    CHECK(cudaMemcpy(device, host, GRID_BYTES, cudaMemcpyHostToDevice));
}

HOST_FUNCTION void launch_sweep(const double *in, double *out) {
    solver::sweep<<<dim3(SIDE / 32, SIDE / 8), dim3(32, 8)>>>(2 * MILLISECOND, in, out);
    CHECK(cudaGetLastError());
}

HOST_FUNCTION void fetch_halo(double *host, const double *device) {
    CHECK(cudaMemcpy(host, device, SIDE * sizeof(double), cudaMemcpyDeviceToHost));
}

HOST_FUNCTION void launch_hold(long ns, cudaStream_t stream) {
    hold<<<128, 128, 0, stream>>>(ns);
    CHECK(cudaGetLastError());
}

HOST_FUNCTION void wait_for_device() { CHECK(cudaDeviceSynchronize()); }

// Defined by with_mpi.c, where that is linked in.
extern "C" __attribute__((weak)) int start_ranks(void);
extern "C" __attribute__((weak)) void exchange(double *halo, int count);
extern "C" __attribute__((weak)) void end_ranks(void);

// Arguments: steps, and how many devices the ranks spread over.
static void jacobi(long steps, long devices) {
    int rank = start_ranks ? start_ranks() : 0;
    CHECK(cudaSetDevice(rank % (devices ? devices : 1)));
    double *grids[2], *halo, *start = (double *)calloc(1, GRID_BYTES);
    for (double *&grid : grids) CHECK(cudaMalloc(&grid, GRID_BYTES));
    CHECK(cudaMallocHost(&halo, SIDE * sizeof(double)));
    CHECK(cudaMemset(grids[1], 0, GRID_BYTES));
    upload(grids[0], start);
    nvtxRangePushA("solve");
    for (long step = 0; step < steps; step++) {
        launch_sweep(grids[step % 2], grids[1 - step % 2]);
        fetch_halo(halo, grids[1 - step % 2]);
        if (exchange) exchange(halo, SIDE);
    }
    nvtxRangePop();
    for (double *grid : grids) CHECK(cudaFree(grid));
    if (end_ranks) end_ranks();
}

// Weak, like the MPI part. These are the declarations of nccl.h.
struct ncclUniqueId {
    char bytes[128];
};
enum { NCCL_SUM = 0, NCCL_FLOAT = 7 };
#define WEAK_FUNCTION extern "C" __attribute__((weak)) int
WEAK_FUNCTION broadcast_bytes(void *data, int bytes); // returns the number of ranks
WEAK_FUNCTION ncclGetUniqueId(ncclUniqueId *id);
WEAK_FUNCTION ncclCommInitRank(void **communicator, int rank_count, ncclUniqueId id, int rank);
WEAK_FUNCTION ncclCommDestroy(void *communicator);
WEAK_FUNCTION ncclAllReduce(const void *in, void *out, size_t count, int type, int operation, void *communicator, cudaStream_t);
WEAK_FUNCTION ncclAllGather(const void *in, void *out, size_t count, int type, void *communicator, cudaStream_t);
WEAK_FUNCTION ncclSend(const void *in, size_t count, int type, int peer, void *communicator, cudaStream_t);
WEAK_FUNCTION ncclRecv(void *out, size_t count, int type, int peer, void *communicator, cudaStream_t);
WEAK_FUNCTION ncclGroupStart(void);
WEAK_FUNCTION ncclGroupEnd(void);
#define CHECK_NCCL(call) CHECK((cudaError_t)(call))

HOST_FUNCTION void reduce_gradients(float *values, size_t count, void *communicator, cudaStream_t stream) {
    CHECK_NCCL(ncclAllReduce(values, values, count, NCCL_FLOAT, NCCL_SUM, communicator, stream));
}

HOST_FUNCTION void exchange_rows(float *values, size_t count, int rank, void *communicator) {
    CHECK_NCCL(ncclAllGather(values + rank * count, values, count, NCCL_FLOAT, communicator, 0));
    CHECK_NCCL(ncclGroupStart());
    CHECK_NCCL(ncclSend(values, count, NCCL_FLOAT, 1 - rank, communicator, 0));
    CHECK_NCCL(ncclRecv(values + count, count, NCCL_FLOAT, 1 - rank, communicator, 0));
    CHECK_NCCL(ncclGroupEnd());
}

enum Pattern { IMBALANCED, ALTERNATING, SLOW_HOST, EXPOSED, OVERLAPPED, MIXED_OPERATIONS, MANY_CALLS };

// Two ranks, each on its own device if there are two. Each step is a kernel and an all-reduce.
static void nccl(long pattern, long steps) {
    int rank = start_ranks(), device_count;
    char host_id[16];
    CHECK(cudaGetDeviceCount(&device_count));
    CHECK(cudaSetDevice(rank % device_count));
    // NCCL accepts two ranks on one GPU if they appear to be on different hosts.
    if (device_count == 1) snprintf(host_id, sizeof host_id, "host%d", rank), setenv("NCCL_HOSTID", host_id, 1);
    ncclUniqueId id;
    void *communicator;
    if (rank == 0) CHECK_NCCL(ncclGetUniqueId(&id));
    int rank_count = broadcast_bytes(&id, sizeof id);
    CHECK_NCCL(ncclCommInitRank(&communicator, rank_count, id, rank));
    size_t count = pattern == EXPOSED || pattern == OVERLAPPED ? 10000000 : pattern == MANY_CALLS ? 25000 : 250000;
    float *values;
    cudaStream_t stream = 0;
    CHECK(cudaMalloc(&values, 2 * count * sizeof *values));
    if (pattern == OVERLAPPED) CHECK(cudaStreamCreate(&stream));
    nvtxRangePushA("loop");
    for (long step = 0; step < steps; step++) {
        bool is_slow = rank == (pattern == ALTERNATING || pattern == MANY_CALLS ? step % 2 : 0);
        long unit_ns = pattern == MANY_CALLS ? 5 * MICROSECOND : MILLISECOND;
        bool is_imbalanced = pattern == IMBALANCED || pattern == ALTERNATING || pattern == MANY_CALLS;
        if (pattern == SLOW_HOST && is_slow) host_work(0.015);
        launch_hold((is_imbalanced ? (is_slow ? 9 : 1) : 5) * unit_ns, 0);
        reduce_gradients(values, count, communicator, stream);
        if (pattern == MIXED_OPERATIONS) exchange_rows(values, count, rank, communicator);
        if (pattern == SLOW_HOST || pattern == OVERLAPPED) wait_for_device();
    }
    wait_for_device();
    nvtxRangePop();
    CHECK_NCCL(ncclCommDestroy(communicator));
    end_ranks();
}

static void streams(long, long) {
    cudaStream_t pair[2];
    for (cudaStream_t &stream : pair) CHECK(cudaStreamCreate(&stream));
    for (int step = 0; step < 10; step++)
        for (cudaStream_t stream : pair) launch_hold(20 * MILLISECOND, stream);
    wait_for_device();
}

HOST_FUNCTION void replay(cudaGraphExec_t graph, cudaStream_t stream) { CHECK(cudaGraphLaunch(graph, stream)); }

static void graph(long, long) {
    cudaStream_t stream;
    cudaGraph_t captured;
    cudaGraphExec_t ready;
    CHECK(cudaStreamCreate(&stream));
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    for (int node = 0; node < 3; node++) launch_hold(MILLISECOND, stream);
    usleep(300000); // so that a flush falls inside the capture
    CHECK(cudaStreamEndCapture(stream, &captured));
    CHECK(cudaGraphInstantiate(&ready, captured, 0));
    for (int step = 0; step < 20; step++) replay(ready, stream);
    wait_for_device();
}

// Prints the mean seconds per launch, excluding the first launch.
static void launches(long count, long ns) {
    launch_hold(ns, 0);
    wait_for_device();
    double start = read_clock_s();
    for (long i = 1; i < count; i++) launch_hold(ns, 0);
    wait_for_device();
    printf("%.12f\n", (read_clock_s() - start) / (count - 1));
}

static void *launch_hundred(void *) {
    cudaStream_t stream;
    CHECK(cudaStreamCreate(&stream));
    for (int i = 0; i < 100; i++) launch_hold(10 * MICROSECOND, stream);
    while (cudaStreamQuery(stream) == cudaErrorNotReady) continue;
    return NULL;
}

static void threads(long count, long) {
    pthread_t team[64];
    for (long i = 0; i < count; i++) pthread_create(&team[i], NULL, launch_hundred, NULL);
    for (long i = 0; i < count; i++) pthread_join(team[i], NULL);
}

static void stream_per_step(long steps, long) {
    for (cudaStream_t stream; steps--; launch_hold(MICROSECOND, stream)) CHECK(cudaStreamCreate(&stream));
    wait_for_device();
}

// The next seven have an inefficiency in the range "loop"; the argument 1 selects the fixed variant.
static void idle(long is_fixed, long) {
    CHECK(cudaSetDevice(0));
    nvtxRangePushA("loop");
    for (int step = 0; step < 3; step++) launch_hold((is_fixed ? 100 : 4) * MILLISECOND, 0);
    if (!is_fixed) wait_for_device();
    host_work(is_fixed ? 0.01 : 0.25);
    wait_for_device();
    nvtxRangePop();
}

static void copies(long is_fixed, long is_pinned) {
    double *device, *host = (double *)calloc(1, GRID_BYTES);
    if (is_pinned) CHECK(cudaMallocHost(&host, GRID_BYTES));
    CHECK(cudaMalloc(&device, GRID_BYTES));
    nvtxRangePushA("loop");
    for (int step = 0; step < 200; step++) {
        if (step == 0 || !is_fixed) upload(device, host);
        launch_hold(200 * MICROSECOND, 0);
    }
    wait_for_device();
    nvtxRangePop();
}

static void tiny(long is_fixed, long) {
    CHECK(cudaSetDevice(0));
    nvtxRangePushA("loop");
    for (int step = 0; step < (is_fixed ? 1 : 20000); step++) launch_hold((is_fixed ? 40000 : 2) * MICROSECOND, 0);
    wait_for_device();
    nvtxRangePop();
}

HOST_FUNCTION void launch_shape(int blocks, int threads, int shared_bytes) {
    CHECK(cudaSetDevice(0));
    nvtxRangePushA("loop");
    for (int step = 0; step < 10; step++) hold<<<blocks, threads, shared_bytes>>>(5 * MILLISECOND);
    wait_for_device();
    nvtxRangePop();
}

static void small_grid(long is_fixed, long) { launch_shape(is_fixed ? 400 : 10, 256, 0); }

static void low_occupancy(long is_fixed, long) { launch_shape(2000, 64, is_fixed ? 0 : 40 << 10); }

// Only for a real GPU. Prints the occupancy that the runtime computes for the launch.
static void runtime_occupancy(long, long) {
    int blocks, sm_threads;
    CHECK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, hold, 96, 18 << 10));
    CHECK(cudaDeviceGetAttribute(&sm_threads, cudaDevAttrMaxThreadsPerMultiProcessor, 0));
    launch_shape(100, 96, 18 << 10);
    printf("%.17g\n", blocks * 96.0 / sm_threads);
}

HOST_FUNCTION void managed(long is_fixed, long) {
    double *in, *out;
    CHECK(cudaMalloc(&out, GRID_BYTES));
    CHECK(cudaMallocManaged(&in, GRID_BYTES));
    nvtxRangePushA("loop");
    for (int step = 0; step < 20; step++) {
        if (step == 0 || !is_fixed) wait_for_device(), memset(in, 1, GRID_BYTES);
        launch_sweep(in, out);
    }
    wait_for_device();
    nvtxRangePop();
}

HOST_FUNCTION void *allocate_scratch() {
    void *scratch;
    CHECK(cudaMalloc(&scratch, GRID_BYTES));
    return scratch;
}

static void allocating(long is_fixed, long) {
    void *scratch = allocate_scratch();
    nvtxRangePushA("loop");
    for (int step = 0; step < 300; step++) {
        launch_hold(200 * MICROSECOND, 0);
        if (is_fixed) continue;
        wait_for_device();
        CHECK(cudaFree(scratch));
        scratch = allocate_scratch();
    }
    wait_for_device();
    nvtxRangePop();
}

// Ten kernels, and then one of several exit paths.
static void exit_paths(long exit_path, long) {
    for (int i = 0; i < 10; i++) launch_hold(MILLISECOND, 0);
    wait_for_device();
    if (exit_path == 1) _exit(0);
    if (exit_path == 2) CHECK(cudaDeviceReset());
    if (exit_path == 3) usleep(1200000), raise(SIGKILL);
    if (exit_path == 4) launch_hold(2000L * MILLISECOND, 0);
    if (exit_path == 5 && fork() == 0) exit(0);
    if (exit_path == 5) wait(NULL);
}

// Weak, so that only the test of a program that profiles itself links with CUPTI.
extern "C" __attribute__((weak)) int cuptiSubscribe(void **, void (*)(), void *);

static void own_profiler(long launches_before, long) {
    void *subscriber;
    while (launches_before--) launch_hold(MILLISECOND, 0), wait_for_device();
    printf("subscribed with result %d\n", cuptiSubscribe(&subscriber, [] {}, NULL));
    launch_hold(MILLISECOND, 0);
    wait_for_device();
}

static void conditional(long, long) {
    cudaGraph_t outer;
    cudaGraphConditionalHandle condition;
    launch_hold(MILLISECOND, 0);
    CHECK(cudaGraphCreate(&outer, 0));
    CHECK(cudaGraphConditionalHandleCreate(&condition, outer));
    launch_hold(MILLISECOND, 0);
    wait_for_device();
}

int main(int count, char **arguments) {
#define SCENARIO(name) {#name, name}
    static const struct {
        const char *name;
        void (*run)(long, long);
    } SCENARIOS[] = {
        SCENARIO(jacobi), SCENARIO(streams),    SCENARIO(graph),  SCENARIO(launches),     SCENARIO(threads),
        SCENARIO(idle),   SCENARIO(allocating), SCENARIO(copies), SCENARIO(own_profiler), SCENARIO(stream_per_step),
        SCENARIO(exit_paths), SCENARIO(conditional), SCENARIO(tiny),  SCENARIO(small_grid),   SCENARIO(low_occupancy),
        SCENARIO(nccl),   SCENARIO(managed),    SCENARIO(runtime_occupancy),
    };
    for (auto &scenario : SCENARIOS) {
        if (count < 2 || strcmp(arguments[1], scenario.name) != 0) continue;
        scenario.run(count > 2 ? atol(arguments[2]) : 0, count > 3 ? atol(arguments[3]) : 0);
        puts("done");
        return 0;
    }
    return 2;
}
