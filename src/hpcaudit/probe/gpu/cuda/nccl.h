/* Learns the operation, communicator and size behind each NCCL kernel from the NVTX ranges of NCCL's API.

   NCCL emits these ranges however it is linked, and they describe their payloads with a schema. Its profiler plugin
   is not used: NCCL loads only one, which stays free for the user. */
#pragma once
#include "gpu/common/collectives.h"
#include "gpu/cuda/nvtx.h"

void register_nccl_schema(const struct payload_schema *schema);
/* `function` is the API function, such as "ncclAllReduce". Either argument may be NULL. */
void enter_nccl_range(const char *function, const struct range_payload *payload);
void leave_nccl_range(void);
/* Describes the kernel that the calling thread is launching in `context`. All fields are 0 outside NCCL. */
struct collective_launch describe_nccl_launch(uintptr_t context);
