/* Mock of libnccl. It emits NCCL's NVTX ranges, and its kernels end together after the last rank's has started. */
#include <fcntl.h>
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtPayload.h>
#include <sched.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "mock.h"

enum { MAX_RANKS = 8, LINK_BYTES_PER_NS = 10, ELEMENT_BYTES = 4, SCHEMA_ID = NVTX_PAYLOAD_SCHEMA_ID_STATIC_START + 5 };
#define COMMUNICATOR_ID 0xfedcba9876543210

typedef struct {
    char path[128];
} ncclUniqueId;

static struct communicator {
    int rank, rank_count;
    uint64_t launch_count;
    struct {
        uint64_t launch_count, start_ns[2]; /* a rank is at most one launch ahead of the others */
    } *ranks;                               /* in shared memory */
} world;

struct payload {
    uint64_t communicator;
    size_t bytes;
};

static nvtxDomainHandle_t domain;
static struct {
    int depth;
    size_t link_bytes;
    CUstream stream;
} group;

static void push_range(const char *function, const struct payload *payload) {
    if (is_fault_injected("nccl_without_nvtx")) return;
    nvtxEventAttributes_t event = {NVTX_VERSION, sizeof event, .messageType = NVTX_MESSAGE_TYPE_REGISTERED,
                                   .message.registered = nvtxDomainRegisterStringA(domain, function)};
    nvtxPayloadData_t data = {SCHEMA_ID, sizeof *payload, payload};
    if (payload) event.payloadType = NVTX_PAYLOAD_TYPE_EXT, event.reserved0 = 1, event.payload.ullValue = (uintptr_t)&data;
    nvtxDomainRangePushEx(domain, &event);
}

static void register_schema(void) {
    bool is_unknown_version = is_fault_injected("nccl_future");
    nvtxPayloadSchemaEntry_t fields[] = {
        {0, NVTX_PAYLOAD_ENTRY_TYPE_UINT64, "NCCL communicator ID"},
        {0, NVTX_PAYLOAD_ENTRY_TYPE_SIZE, "Message size [bytes]", .offset = is_unknown_version ? 1 << 30 : offsetof(struct payload, bytes)},
    };
    nvtxPayloadSchemaRegister(domain, &(nvtxPayloadSchemaAttr_t){.entries = fields, .numEntries = 2, .schemaId = SCHEMA_ID});
}

int ncclGetUniqueId(ncclUniqueId *id) { return snprintf(id->path, sizeof id->path, "/mock-nccl-%d", getpid()), 0; }

static uint64_t wait_for_peers(uint64_t start_ns) {
    uint64_t launch = ++world.launch_count;
    world.ranks[world.rank].start_ns[launch % 2] = start_ns;
    __atomic_store_n(&world.ranks[world.rank].launch_count, launch, __ATOMIC_RELEASE);
    for (int rank = 0; rank < world.rank_count; rank++) {
        while (__atomic_load_n(&world.ranks[rank].launch_count, __ATOMIC_ACQUIRE) < launch) sched_yield();
        start_ns = MAX(start_ns, world.ranks[rank].start_ns[launch % 2]);
    }
    return start_ns;
}

int ncclCommInitRank(struct communicator **communicator, int rank_count, ncclUniqueId id, int rank) {
    if (getenv("NCCL_PROFILER_PLUGIN") && rank == 0) printf("plugin %s\n", getenv("NCCL_PROFILER_PLUGIN"));
    domain = nvtxDomainCreateA("NCCL");
    push_range(__func__, NULL);
    register_schema();
    int file = shm_open(id.path, O_RDWR | O_CREAT, 0600);
    size_t bytes = MAX_RANKS * sizeof *world.ranks;
    if (ftruncate(file, bytes)) return 2;
    world = (struct communicator){rank, rank_count, 0, mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)};
    wait_for_peers(0);
    shm_unlink(id.path);
    nvtxRangePopPayload(domain, &(nvtxPayloadData_t){SCHEMA_ID, sizeof(uint64_t), &world.launch_count}, 1);
    return *communicator = &world, 0;
}

static void launch_kernel(const char *symbol) {
    uint64_t transfer_ns = group.link_bytes / LINK_BYTES_PER_NS;
    group.link_bytes = 0;
    struct function kernel = {symbol, .wait_for_peers = wait_for_peers};
    cuLaunchKernel((CUfunction)&kernel, 2, 1, 1, 512, 1, 1, 0, group.stream, (void *[]){&transfer_ns}, NULL);
}

static int enqueue_operation(const char *function, const char *symbol, size_t count, double link_factor, CUstream stream) {
    push_range(function, &(struct payload){COMMUNICATOR_ID, count * ELEMENT_BYTES});
    group.link_bytes += count * ELEMENT_BYTES * link_factor, group.stream = stream;
    if (!group.depth) launch_kernel(symbol);
    return nvtxDomainRangePop(domain), 0;
}

#define GENERIC_KERNEL "_Z21ncclDevKernel_Generic24ncclDevKernelArgsStorageILm4096EE"

int ncclAllReduce(const void *in, void *out, size_t count, int type, int operation, void *communicator, CUstream stream) {
    const char *symbol = "_Z39ncclDevKernel_AllReduce_Sum_f32_RING_LL24ncclDevKernelArgsStorageILm4096EE";
    return enqueue_operation(__func__, symbol, count, 2.0 * (world.rank_count - 1) / world.rank_count, stream);
}

int ncclAllGather(const void *in, void *out, size_t count, int type, void *communicator, CUstream stream) {
    return enqueue_operation(__func__, GENERIC_KERNEL, count, world.rank_count - 1, stream);
}

int ncclSend(const void *in, size_t count, int type, int peer, void *communicator, CUstream stream) {
    return enqueue_operation(__func__, GENERIC_KERNEL, count, 1, stream);
}

int ncclRecv(void *out, size_t count, int type, int peer, void *communicator, CUstream stream) {
    return enqueue_operation(__func__, GENERIC_KERNEL, count, 0, stream);
}

int ncclGroupStart(void) {
    push_range(__func__, NULL);
    group.depth++;
    return nvtxDomainRangePop(domain), 0;
}

int ncclGroupEnd(void) {
    push_range(__func__, NULL);
    if (--group.depth == 0) launch_kernel(GENERIC_KERNEL);
    return nvtxDomainRangePop(domain), 0;
}

int ncclCommDestroy(void *communicator) { return 0; }
