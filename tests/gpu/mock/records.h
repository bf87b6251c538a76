/* The records that each version of CUPTI emits. */
#pragma once
#include <cupti.h>

#if CUPTI_API_VERSION >= 130000
typedef CUpti_ActivityKernel13 KernelRecord;
typedef CUpti_ActivityMemcpy7 CopyRecord;
typedef CUpti_ActivityMemcpyPtoP5 PeerCopyRecord;
typedef CUpti_ActivityMemset5 MemsetRecord;
typedef CUpti_ActivityCudaEvent3 EventRecord;
#else
typedef CUpti_ActivityKernel9 KernelRecord;
typedef CUpti_ActivityMemcpy6 CopyRecord;
typedef CUpti_ActivityMemcpyPtoP4 PeerCopyRecord;
typedef CUpti_ActivityMemset4 MemsetRecord;
typedef CUpti_ActivityCudaEvent2 EventRecord;
#endif
typedef CUpti_ActivitySynchronization2 SynchronisationRecord;
typedef CUpti_ActivityUnifiedMemoryCounter3 MigrationRecord;
