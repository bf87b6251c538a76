// NVIDIA's occupancy calculator as a C function, for comparison with the analysis.
#include <cuda_occupancy.h>

extern "C" int count_resident_blocks(int major, int minor, int sm_threads, int sm_shared_bytes, int reserved_shared_bytes,
                                     int block_threads, int registers, int shared_bytes) {
    cudaOccDeviceProp device;
    device.computeMajor = major, device.computeMinor = minor, device.numSms = 100, device.warpSize = 32;
    device.maxThreadsPerBlock = 1024, device.maxThreadsPerMultiprocessor = sm_threads;
    device.regsPerBlock = device.regsPerMultiprocessor = 65536;
    device.sharedMemPerBlock = 48 << 10, device.sharedMemPerMultiprocessor = sm_shared_bytes;
    device.sharedMemPerBlockOptin = sm_shared_bytes - reserved_shared_bytes;
    device.reservedSharedMemPerBlock = reserved_shared_bytes;
    cudaOccFuncAttributes kernel;
    kernel.maxThreadsPerBlock = 1024, kernel.numRegs = registers;
    kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN, kernel.maxDynamicSharedSizeBytes = shared_bytes;
    cudaOccDeviceState state;
    cudaOccResult result;
    if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &device, &kernel, &state, block_threads, shared_bytes)) return -1;
    return result.activeBlocksPerMultiprocessor;
}
