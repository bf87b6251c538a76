// Known dependencies between host code and kernels, for the CUDA mock and for a real GPU.
// Usage: dependencies PATTERN STEPS FIRST_US SECOND_US HOST_US. Prints the seconds that the steps took.
// A kernel's argument is its duration in nanoseconds, which is all that the mock reads.
#include <cuda_runtime.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define HOST_FUNCTION extern "C" __attribute__((noinline))

__device__ long read_device_ns() {
    long now_ns;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now_ns));
    return now_ns;
}

#define DEFINE_KERNEL(name)                                                               \
    __global__ void name(long duration_ns) {                                              \
        for (long start_ns = read_device_ns(); read_device_ns() - start_ns < duration_ns;) continue; \
    }
DEFINE_KERNEL(first) DEFINE_KERNEL(second) DEFINE_KERNEL(finish)

static long first_ns, second_ns, host_ns;
static int step_count;
static cudaStream_t streams[2];
static cudaEvent_t event;
static pthread_barrier_t barrier;

static long read_host_ns() {
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

HOST_FUNCTION void prepare_input() {
    for (long end_ns = read_host_ns() + host_ns; read_host_ns() < end_ns;)
        for (volatile int i = 0; i < 10000; i = i + 1) continue;
}

// host + first + second
static void run_serial_step() {
    prepare_input();
    first<<<1, 1>>>(first_ns);
    second<<<1, 1>>>(second_ns);
    cudaDeviceSynchronize();
    asm volatile(""); // Prevents a tail call, which would hide the call site.
}

// max(first, host)
static void run_overlap_step() {
    first<<<1, 1>>>(first_ns);
    prepare_input();
    cudaDeviceSynchronize();
}

// max(first, second) + host, where `finish` takes the host's time
static void run_event_step() {
    first<<<1, 1, 0, streams[0]>>>(first_ns);
    cudaEventRecord(event, streams[0]);
    second<<<1, 1, 0, streams[1]>>>(second_ns);
    cudaStreamWaitEvent(streams[1], event, 0);
    finish<<<1, 1, 0, streams[1]>>>(host_ns);
    cudaStreamSynchronize(streams[1]);
}

// max(first + host, second)
static void run_stream_step() {
    first<<<1, 1, 0, streams[0]>>>(first_ns);
    second<<<1, 1, 0, streams[1]>>>(second_ns);
    cudaStreamSynchronize(streams[0]);
    prepare_input();
    cudaStreamSynchronize(streams[1]);
}

// first + host, synchronised by a blocking copy
static void run_copy_step() {
    static double *device_value, host_value;
    if (!device_value) cudaMalloc(&device_value, sizeof host_value);
    first<<<1, 1>>>(first_ns);
    cudaMemcpy(&host_value, device_value, sizeof host_value, cudaMemcpyDeviceToHost);
    prepare_input();
}

// first, with no synchronisation: on a real GPU the launches block once the queue is full
static void run_queue_step() { first<<<1, 1>>>(first_ns); }

static void *launch_from_worker(void *unused) {
    for (int step = 0; step < step_count; step++) {
        pthread_barrier_wait(&barrier);
        second<<<1, 1>>>(second_ns);
        pthread_barrier_wait(&barrier);
    }
    return unused;
}

// host + first + second, where a worker thread launches `second`, as PyTorch's autograd thread does
static void run_thread_step() {
    static pthread_t worker;
    if (!worker) pthread_create(&worker, NULL, launch_from_worker, NULL);
    prepare_input();
    first<<<1, 1>>>(first_ns);
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
    cudaDeviceSynchronize();
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run_step)();
    } PATTERNS[] = {{"serial", run_serial_step}, {"overlap", run_overlap_step}, {"event", run_event_step},
                    {"stream", run_stream_step}, {"copy", run_copy_step},       {"queue", run_queue_step},
                    {"thread", run_thread_step}};
    step_count = atoi(argv[2]);
    first_ns = 1000 * atol(argv[3]), second_ns = 1000 * atol(argv[4]), host_ns = 1000 * atol(argv[5]);
    pthread_barrier_init(&barrier, NULL, 2);
    for (cudaStream_t &stream : streams) cudaStreamCreate(&stream);
    cudaEventCreate(&event);
    // The first launch of a kernel loads its code.
    first<<<1, 1>>>(1000), second<<<1, 1>>>(1000), finish<<<1, 1>>>(1000);
    cudaDeviceSynchronize();

    long start_ns = read_host_ns();
    for (const auto &pattern : PATTERNS)
        for (int step = 0; step < step_count && strcmp(pattern.name, argv[1]) == 0; step++) pattern.run_step();
    cudaDeviceSynchronize();
    printf("%.6f\n", (read_host_ns() - start_ns) / 1e9);
}
