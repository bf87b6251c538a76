/* Records the GPUs that are visible to the process. */
#pragma once

struct table_writer;

/* Values of CUdevice_attribute. "SM" marks the capacity of one streaming multiprocessor. */
enum {
    ATTRIBUTE_SM_COUNT = 16, ATTRIBUTE_SM_THREADS = 39, ATTRIBUTE_COMPUTE_MAJOR = 75, ATTRIBUTE_SM_SHARED_BYTES = 81,
    ATTRIBUTE_SM_REGISTERS = 82, ATTRIBUTE_SM_BLOCKS = 106, ATTRIBUTE_RESERVED_SHARED_BYTES = 111,
};

/* Must not run in a CUPTI callback, or before cuInit has returned. Creates no context. */
void query_devices_once(void);
void put_devices(struct table_writer *out);
