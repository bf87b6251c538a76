/* The instrumented CUDA calls, as X(name, group, kind). Calls that only read or set thread state, such as
   cudaGetDevice, are omitted: they are frequent, and timing them would cost more than the calls themselves. */
#pragma once

#define SIZED_CUDA_CALLS(X)                                                                                    \
    X(cudaMalloc, CUDA, allocate) X(cudaMallocManaged, CUDA, allocate) X(cudaMallocHost, CUDA, allocate)       \
    X(cudaHostAlloc, CUDA, allocate) X(cudaHostRegister, CUDA, allocate) X(cudaMallocAsync, CUDA, allocate)    \
    X(cudaMallocFromPoolAsync, CUDA, allocate) X(cuMemAlloc, CUDA, allocate) X(cuMemAllocManaged, CUDA, allocate) \
    X(cuMemAllocHost, CUDA, allocate) X(cuMemHostAlloc, CUDA, allocate) X(cuMemHostRegister, CUDA, allocate)   \
    X(cuMemAllocAsync, CUDA, allocate) X(cuMemAllocFromPoolAsync, CUDA, allocate) X(cuMemCreate, CUDA, allocate)

#define MEMORY_CUDA_CALLS(X)                                                                                   \
    X(cudaMallocPitch, CUDA, allocate) X(cudaMalloc3D, CUDA, allocate) X(cudaMallocArray, CUDA, allocate)      \
    X(cudaMalloc3DArray, CUDA, allocate) X(cuMemAllocPitch, CUDA, allocate)                                    \
    X(cudaFree, CUDA, free) X(cudaFreeHost, CUDA, free) X(cudaFreeArray, CUDA, free) X(cudaFreeAsync, CUDA, free) \
    X(cudaHostUnregister, CUDA, free) X(cuMemFree, CUDA, free) X(cuMemFreeHost, CUDA, free)                    \
    X(cuMemFreeAsync, CUDA, free) X(cuMemHostUnregister, CUDA, free) X(cuMemRelease, CUDA, free)

/* A name that ends in `_other` matches every unlisted call with the same prefix. */
#define SUBMITTING_CUDA_CALLS(X)                                                                               \
    X(cudaLaunchKernel, CUDA, launch) X(cudaLaunchKernelExC, CUDA, launch) X(cudaGraphLaunch, CUDA, launch)    \
    X(cudaLaunchCooperativeKernel, CUDA, launch) X(cudaLaunchHostFunc, CUDA, launch) X(cudaLaunch_other, CUDA, launch) \
    X(cuLaunchKernel, CUDA, launch) X(cuLaunchKernelEx, CUDA, launch) X(cuGraphLaunch, CUDA, launch)           \
    X(cuLaunchCooperativeKernel, CUDA, launch) X(cuLaunchHostFunc, CUDA, launch) X(cuLaunch_other, CUDA, launch) \
    X(cudaMemcpy, CUDA, copy) X(cudaMemcpyAsync, CUDA, copy) X(cudaMemcpy2D, CUDA, copy) X(cudaMemcpy3D, CUDA, copy) \
    X(cudaMemcpy2DAsync, CUDA, copy) X(cudaMemcpy3DAsync, CUDA, copy) X(cudaMemcpyPeer, CUDA, copy)            \
    X(cudaMemcpyPeerAsync, CUDA, copy) X(cudaMemcpyToSymbol, CUDA, copy) X(cudaMemcpyFromSymbol, CUDA, copy)   \
    X(cudaMemcpy_other, CUDA, copy) X(cudaMemset, CUDA, copy) X(cudaMemsetAsync, CUDA, copy)                   \
    X(cudaMemset_other, CUDA, copy) X(cudaMemPrefetchAsync, CUDA, copy) X(cuMemPrefetchAsync, CUDA, copy)      \
    X(cuMemcpy, CUDA, copy) X(cuMemcpyAsync, CUDA, copy) X(cuMemcpyHtoD, CUDA, copy) X(cuMemcpyDtoH, CUDA, copy) \
    X(cuMemcpyDtoD, CUDA, copy) X(cuMemcpyHtoDAsync, CUDA, copy) X(cuMemcpyDtoHAsync, CUDA, copy)              \
    X(cuMemcpyDtoDAsync, CUDA, copy) X(cuMemcpy_other, CUDA, copy) X(cuMemset_other, CUDA, copy)

/* Calls that make the host or a stream wait for earlier work, or mark the point to wait for. */
#define ORDERING_CUDA_CALLS(X)                                                                                 \
    X(cudaDeviceSynchronize, CUDA, synchronise) X(cudaThreadSynchronize, CUDA, synchronise)                    \
    X(cudaStreamSynchronize, CUDA, synchronise) X(cudaEventSynchronize, CUDA, synchronise)                     \
    X(cuCtxSynchronize, CUDA, synchronise) X(cuStreamSynchronize, CUDA, synchronise)                           \
    X(cuEventSynchronize, CUDA, synchronise) X(cudaEventRecord, CUDA, other) X(cuEventRecord, CUDA, other)     \
    X(cudaEventRecordWithFlags, CUDA, other) X(cuEventRecordWithFlags, CUDA, other)                            \
    X(cudaStreamWaitEvent, CUDA, other) X(cuStreamWaitEvent, CUDA, other)

#define OTHER_CUDA_CALLS(X)                                                                                    \
    X(cudaSetDevice, CUDA, other) X(cuDevicePrimaryCtxRetain, CUDA, other) X(cuCtxCreate, CUDA, other)         \
    X(cudaDeviceReset, CUDA, other) X(cuDevicePrimaryCtxReset, CUDA, other) X(cuCtxDestroy, CUDA, other)       \
    X(cudaStreamQuery, CUDA, poll) X(cudaEventQuery, CUDA, poll) X(cuStreamQuery, CUDA, poll)                  \
    X(cuEventQuery, CUDA, poll) X(cudaStreamCreate_other, CUDA, other) X(cudaStreamCreate, CUDA, other)        \
    X(cudaStreamDestroy, CUDA, other) X(cuModuleLoad_other, CUDA, other) X(cuLibraryLoad_other, CUDA, other)   \
    X(cudaGraphInstantiate, CUDA, other) X(cudaGraphInstantiate_other, CUDA, other)                            \
    X(cuGraphInstantiate_other, CUDA, other) X(cudaGraphConditionalHandleCreate, CUDA, other)                  \
    X(cuGraphConditionalHandleCreate, CUDA, other)

#define CUDA_CALLS(X) \
    SIZED_CUDA_CALLS(X) MEMORY_CUDA_CALLS(X) SUBMITTING_CUDA_CALLS(X) ORDERING_CUDA_CALLS(X) OTHER_CUDA_CALLS(X)
