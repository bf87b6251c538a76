/* Compiles only if the probe's declarations agree with NVIDIA's headers. */
#include <cupti.h>
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtPayload.h>

#include "gpu/cuda/cuda_calls.h"
#include "gpu/cuda/cupti.h"
#include "gpu/cuda/devices.h"
#include "gpu/cuda/nvtx.h"
#include "records.h"

#define ASSERT_EQUAL(ours, theirs) _Static_assert((long)(ours) == (long)(theirs), #ours " is not " #theirs);
#define FIELD(our_type, ours, their_type, theirs)                          \
    ASSERT_EQUAL(offsetof(struct our_type, ours), offsetof(their_type, theirs))    \
    ASSERT_EQUAL(sizeof(((struct our_type *)0)->ours), sizeof(((their_type *)0)->theirs))
#define COMMON(ours, theirs)                                                                                   \
    FIELD(ours, kind, theirs, kind) FIELD(ours, start_ns, theirs, start) FIELD(ours, end_ns, theirs, end)      \
    FIELD(ours, device, theirs, deviceId) FIELD(ours, stream, theirs, streamId)                                \
    _Static_assert(sizeof(struct ours) <= sizeof(theirs), #ours " is too long");

#define KERNEL(type)                                                                                           \
    COMMON(kernel_record, type) FIELD(kernel_record, registers, type, registersPerThread)                      \
    FIELD(kernel_record, grid[0], type, gridX) FIELD(kernel_record, grid[1], type, gridY)                      \
    FIELD(kernel_record, grid[2], type, gridZ) FIELD(kernel_record, block[0], type, blockX)                    \
    FIELD(kernel_record, block[1], type, blockY) FIELD(kernel_record, block[2], type, blockZ)                  \
    FIELD(kernel_record, static_shared_bytes, type, staticSharedMemory)                                        \
    FIELD(kernel_record, dynamic_shared_bytes, type, dynamicSharedMemory)                                      \
    FIELD(kernel_record, correlation, type, correlationId) FIELD(kernel_record, name, type, name)
#define MEMORY(type, our_correlation)                                                                          \
    COMMON(memory_record, type) FIELD(memory_record, bytes, type, bytes)                                       \
    FIELD(memory_record, our_correlation, type, correlationId)
#define COPY(type, our_correlation)                                                                            \
    MEMORY(type, our_correlation) FIELD(memory_record, copy_kind, type, copyKind)                              \
    FIELD(memory_record, source_kind, type, srcKind) FIELD(memory_record, destination_kind, type, dstKind)

/* Those of CUDA 12.0, the newest, and all between. */
KERNEL(CUpti_ActivityKernel9) KERNEL(KernelRecord)
COPY(CUpti_ActivityMemcpy5, correlation) COPY(CopyRecord, correlation)
COPY(CUpti_ActivityMemcpyPtoP4, peer_correlation) COPY(PeerCopyRecord, peer_correlation)
MEMORY(CUpti_ActivityMemset4, correlation) MEMORY(MemsetRecord, correlation)
#if CUPTI_API_VERSION >= 130000
KERNEL(CUpti_ActivityKernel10) KERNEL(CUpti_ActivityKernel11) KERNEL(CUpti_ActivityKernel12)
COPY(CUpti_ActivityMemcpy6, correlation)
#endif

#define MIGRATION(type)                                                                                        \
    FIELD(migration_record, direction, type, counterKind) FIELD(migration_record, bytes, type, value)          \
    FIELD(migration_record, start_ns, type, start) FIELD(migration_record, end_ns, type, end)                  \
    FIELD(migration_record, source_device, type, srcId) FIELD(migration_record, destination_device, type, dstId)
#define ORDERING(ours, type, event_field)                                                                      \
    FIELD(ours, correlation, type, correlationId) FIELD(ours, context, type, contextId)                        \
    FIELD(ours, stream, type, streamId) FIELD(ours, event, type, event_field)
MIGRATION(CUpti_ActivityUnifiedMemoryCounter2) MIGRATION(MigrationRecord)
ORDERING(event_record, CUpti_ActivityCudaEvent, eventId) ORDERING(event_record, EventRecord, eventId)
ORDERING(synchronisation_record, CUpti_ActivitySynchronization, cudaEventId)
ORDERING(synchronisation_record, SynchronisationRecord, cudaEventId)
FIELD(synchronisation_record, type, SynchronisationRecord, type)
FIELD(migration_config, direction, CUpti_ActivityUnifiedMemoryCounterConfig, kind)
FIELD(migration_config, is_enabled, CUpti_ActivityUnifiedMemoryCounterConfig, enable)
ASSERT_EQUAL(sizeof(struct migration_config), sizeof(CUpti_ActivityUnifiedMemoryCounterConfig))
ASSERT_EQUAL(SCOPE_ALL_DEVICES, CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_SCOPE_PROCESS_ALL_DEVICES)
#define TRANSFER(ours, theirs) ASSERT_EQUAL(MIGRATION_##ours, CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_##theirs)
TRANSFER(TO_DEVICE, HTOD) TRANSFER(TO_HOST, DTOH) TRANSFER(BETWEEN_DEVICES, DTOD)
#define SYNCHRONISATION(ours, theirs) ASSERT_EQUAL(ours, CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_##theirs)
SYNCHRONISATION(SYNCHRONISE_EVENT, EVENT_SYNCHRONIZE) SYNCHRONISATION(STREAM_WAITS_FOR_EVENT, STREAM_WAIT_EVENT)
SYNCHRONISATION(SYNCHRONISE_STREAM, STREAM_SYNCHRONIZE) SYNCHRONISATION(SYNCHRONISE_CONTEXT, CONTEXT_SYNCHRONIZE)
ASSERT_EQUAL(ACTIVITY_UNIFIED_MEMORY, CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER)
ASSERT_EQUAL(ACTIVITY_EVENT, CUPTI_ACTIVITY_KIND_CUDA_EVENT)
ASSERT_EQUAL(ACTIVITY_SYNCHRONISATION, CUPTI_ACTIVITY_KIND_SYNCHRONIZATION)

#define ATTRIBUTE(ours, theirs) ASSERT_EQUAL(ATTRIBUTE_##ours, CU_DEVICE_ATTRIBUTE_##theirs)
ATTRIBUTE(COMPUTE_MAJOR, COMPUTE_CAPABILITY_MAJOR) ATTRIBUTE(SM_COUNT, MULTIPROCESSOR_COUNT)
ATTRIBUTE(SM_THREADS, MAX_THREADS_PER_MULTIPROCESSOR) ATTRIBUTE(SM_BLOCKS, MAX_BLOCKS_PER_MULTIPROCESSOR)
ATTRIBUTE(SM_REGISTERS, MAX_REGISTERS_PER_MULTIPROCESSOR) ATTRIBUTE(SM_SHARED_BYTES, MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)
ATTRIBUTE(RESERVED_SHARED_BYTES, RESERVED_SHARED_MEMORY_PER_BLOCK)

FIELD(api_event, result, CUpti_CallbackData, functionReturnValue) FIELD(api_event, context, CUpti_CallbackData, context)
FIELD(api_event, kernel_symbol, CUpti_CallbackData, symbolName)
FIELD(api_event, site, CUpti_CallbackData, callbackSite) FIELD(api_event, function, CUpti_CallbackData, functionName)
FIELD(api_event, parameters, CUpti_CallbackData, functionParams)
FIELD(api_event, correlation, CUpti_CallbackData, correlationId)

#define SIZED(call, size) FIELD(allocation_parameters, bytes, call##_params, size)
SIZED(cudaMalloc_v3020, size) SIZED(cudaMallocManaged_v6000, size) SIZED(cudaMallocHost_v3020, size)
SIZED(cudaHostAlloc_v3020, size) SIZED(cudaHostRegister_v4000, size) SIZED(cudaMallocAsync_ptsz_v11020, size)
SIZED(cudaMallocFromPoolAsync_ptsz_v11020, size) SIZED(cuMemAlloc_v2, bytesize) SIZED(cuMemAllocManaged, bytesize)
SIZED(cuMemAllocHost_v2, bytesize) SIZED(cuMemHostAlloc, bytesize) SIZED(cuMemHostRegister_v2, bytesize)
SIZED(cuMemAllocAsync, bytesize) SIZED(cuMemAllocFromPoolAsync, bytesize) SIZED(cuMemCreate, size)
#define COUNT(name, group, kind) +1
ASSERT_EQUAL(SIZED_CUDA_CALLS(COUNT), 15)

ASSERT_EQUAL(RESULT_SUCCESS, CUPTI_SUCCESS) ASSERT_EQUAL(RESULT_NOT_INITIALIZED, CUPTI_ERROR_NOT_INITIALIZED)
ASSERT_EQUAL(RESULT_MULTIPLE_SUBSCRIBERS, CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED)
ASSERT_EQUAL(ACTIVITY_COPY, CUPTI_ACTIVITY_KIND_MEMCPY) ASSERT_EQUAL(ACTIVITY_MEMSET, CUPTI_ACTIVITY_KIND_MEMSET)
ASSERT_EQUAL(ACTIVITY_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) ASSERT_EQUAL(ACTIVITY_PEER_COPY, CUPTI_ACTIVITY_KIND_MEMCPY2)
ASSERT_EQUAL(FLUSH_FORCED, CUPTI_ACTIVITY_FLAG_FLUSH_FORCED) ASSERT_EQUAL(MEMORY_PAGEABLE, CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE)
ASSERT_EQUAL(DOMAIN_DRIVER, CUPTI_CB_DOMAIN_DRIVER_API) ASSERT_EQUAL(DOMAIN_RUNTIME, CUPTI_CB_DOMAIN_RUNTIME_API)
ASSERT_EQUAL(DOMAIN_STATE, CUPTI_CB_DOMAIN_STATE) ASSERT_EQUAL(STATE_FATAL_ERROR, CUPTI_CBID_STATE_FATAL_ERROR)
ASSERT_EQUAL(SITE_ENTER, CUPTI_API_ENTER) ASSERT_EQUAL(SITE_EXIT, CUPTI_API_EXIT)
#define DIRECTION(ours, theirs) ASSERT_EQUAL(COPY_##ours, CUPTI_ACTIVITY_MEMCPY_KIND_##theirs)
DIRECTION(HOST_TO_DEVICE, HTOD) DIRECTION(DEVICE_TO_HOST, DTOH) DIRECTION(HOST_TO_ARRAY, HTOA)
DIRECTION(ARRAY_TO_HOST, ATOH) DIRECTION(ARRAY_TO_ARRAY, ATOA) DIRECTION(ARRAY_TO_DEVICE, ATOD)
DIRECTION(DEVICE_TO_ARRAY, DTOA) DIRECTION(DEVICE_TO_DEVICE, DTOD) DIRECTION(HOST_TO_HOST, HTOH)
DIRECTION(PEER_TO_PEER, PTOP)
ASSERT_EQUAL(CUPTI_DRIVER_TRACE_CBID_SIZE < MAX_CALLBACK_IDS && CUPTI_RUNTIME_TRACE_CBID_SIZE < MAX_CALLBACK_IDS, true)

FIELD(range_attributes, bytes, nvtxEventAttributes_t, size) FIELD(range_attributes, message, nvtxEventAttributes_t, message)
FIELD(range_attributes, message_kind, nvtxEventAttributes_t, messageType)
FIELD(range_attributes, payload_kind, nvtxEventAttributes_t, payloadType)
FIELD(range_attributes, payloads, nvtxEventAttributes_t, payload)
FIELD(range_payload, bytes, nvtxPayloadData_t, size) FIELD(range_payload, data, nvtxPayloadData_t, payload)
FIELD(payload_field, type, nvtxPayloadSchemaEntry_t, type) FIELD(payload_field, name, nvtxPayloadSchemaEntry_t, name)
FIELD(payload_field, offset, nvtxPayloadSchemaEntry_t, offset)
ASSERT_EQUAL(sizeof(struct payload_field), sizeof(nvtxPayloadSchemaEntry_t))
FIELD(payload_schema, fields, nvtxPayloadSchemaAttr_t, entries) FIELD(payload_schema, id, nvtxPayloadSchemaAttr_t, schemaId)
FIELD(payload_schema, field_count, nvtxPayloadSchemaAttr_t, numEntries)
FIELD(extension_module, id, nvtxExtModuleInfo_t, moduleId) FIELD(extension_module, segments, nvtxExtModuleInfo_t, segments)
FIELD(extension_segment, slots, nvtxExtModuleSegment_t, functionSlots)
ASSERT_EQUAL(MODULE_PAYLOAD, NVTX_EXT_PAYLOAD_MODULEID) ASSERT_EQUAL(PAYLOAD_WITH_SCHEMA, NVTX_PAYLOAD_TYPE_EXT)
ASSERT_EQUAL(FIELD_UINT64, NVTX_PAYLOAD_ENTRY_TYPE_UINT64) ASSERT_EQUAL(FIELD_SIZE, NVTX_PAYLOAD_ENTRY_TYPE_SIZE)
ASSERT_EQUAL(SLOT_REGISTER_SCHEMA, NVTX3EXT_CBID_nvtxPayloadSchemaRegister)
ASSERT_EQUAL(SLOT_PUSH_PAYLOAD, NVTX3EXT_CBID_nvtxRangePushPayload) ASSERT_EQUAL(SLOT_POP_PAYLOAD, NVTX3EXT_CBID_nvtxRangePopPayload)
FIELD(callbacks_table, get_slots, NvtxExportTableCallbacks, GetModuleFunctionTable)
ASSERT_EQUAL(sizeof(struct range_attributes), NVTX_EVENT_ATTRIB_STRUCT_SIZE) ASSERT_EQUAL(TABLE_CALLBACKS, NVTX_ETID_CALLBACKS)
ASSERT_EQUAL(MODULE_CORE, NVTX_CB_MODULE_CORE) ASSERT_EQUAL(MODULE_DOMAINS, NVTX_CB_MODULE_CORE2)
ASSERT_EQUAL(MESSAGE_NARROW, NVTX_MESSAGE_TYPE_ASCII) ASSERT_EQUAL(MESSAGE_WIDE, NVTX_MESSAGE_TYPE_UNICODE)
ASSERT_EQUAL(MESSAGE_REGISTERED, NVTX_MESSAGE_TYPE_REGISTERED)
#define SLOT(ours, theirs) ASSERT_EQUAL(SLOT_##ours, NVTX_CBID_##theirs)
SLOT(START_EX, CORE_RangeStartEx) SLOT(START_A, CORE_RangeStartA) SLOT(START_W, CORE_RangeStartW) SLOT(END, CORE_RangeEnd)
SLOT(PUSH_EX, CORE_RangePushEx) SLOT(PUSH_A, CORE_RangePushA) SLOT(PUSH_W, CORE_RangePushW) SLOT(POP, CORE_RangePop)
SLOT(DOMAIN_START, CORE2_DomainRangeStartEx) SLOT(DOMAIN_END, CORE2_DomainRangeEnd)
SLOT(DOMAIN_PUSH, CORE2_DomainRangePushEx) SLOT(DOMAIN_POP, CORE2_DomainRangePop)
SLOT(REGISTER_A, CORE2_DomainRegisterStringA) SLOT(REGISTER_W, CORE2_DomainRegisterStringW)
SLOT(CREATE_A, CORE2_DomainCreateA) SLOT(CREATE_W, CORE2_DomainCreateW)
