#include "gpu/cuda/devices.h"

#include <stdio.h>

#include "gpu/cuda/cupti.h"
#include "gpu/common/work.h"
#include "output/chunk.h"

/* In the order of the columns of `gpu_limits`. */
static const int LIMIT_ATTRIBUTES[] = {
    ATTRIBUTE_COMPUTE_MAJOR, ATTRIBUTE_SM_COUNT,  ATTRIBUTE_SM_THREADS,           ATTRIBUTE_SM_BLOCKS,
    ATTRIBUTE_SM_REGISTERS,  ATTRIBUTE_SM_SHARED_BYTES, ATTRIBUTE_RESERVED_SHARED_BYTES,
};

static struct device {
    char name[128], identity[33];
    size_t memory_bytes;
    int limits[ARRAY_LENGTH(LIMIT_ATTRIBUTES)]; /* 0 if the driver does not report one */
} devices[MAX_DEVICES];
static int device_count;

void query_devices_once(void) {
    static bool has_tried;
    if (has_tried) return;
    has_tried = true;
    int (*get_count)(int *) = find_driver_function("cuDeviceGetCount");
    int (*get_handle)(int *, int) = find_driver_function("cuDeviceGet");
    int (*get_name)(char *, int, int) = find_driver_function("cuDeviceGetName");
    int (*get_memory)(size_t *, int) = find_driver_function("cuDeviceTotalMem_v2");
    int (*get_identity)(uint8_t *, int) = find_driver_function("cuDeviceGetUuid_v2"); /* tells MIG instances apart */
    int (*get_attribute)(int *, int, int) = find_driver_function("cuDeviceGetAttribute");
    int count = 0;
    if (!get_count || !get_handle || !get_name || !get_memory || !get_identity || get_count(&count)) return;
    for (int index = 0, handle; index < MIN(count, MAX_DEVICES); index++) {
        struct device *device = &devices[index];
        uint8_t identity[16];
        if (get_handle(&handle, index) || get_identity(identity, handle)) return;
        get_name(device->name, sizeof device->name - 1, handle);
        get_memory(&device->memory_bytes, handle);
        for (size_t i = 0; get_attribute && i < ARRAY_LENGTH(LIMIT_ATTRIBUTES); i++)
            get_attribute(&device->limits[i], LIMIT_ATTRIBUTES[i], handle);
        for (size_t i = 0; i < sizeof identity; i++) snprintf(device->identity + 2 * i, 3, "%02x", identity[i]);
        STORE(device_count, index + 1);
    }
}

void put_devices(struct table_writer *out) {
    table_begin(out, "gpu_devices device memory_bytes $identity $name");
    for (int index = 0, count = LOAD(device_count); index < count; index++) {
        PUT_NUMBERS(out, index, devices[index].memory_bytes);
        put_text(out, devices[index].identity);
        put_text(out, devices[index].name);
    }
    table_end(out);
    table_begin(out, "gpu_limits device compute_major sm_count sm_threads sm_blocks sm_registers sm_shared_bytes "
                     "reserved_shared_bytes");
    for (int index = 0, count = LOAD(device_count); index < count; index++) {
        PUT_NUMBERS(out, index);
        for (size_t i = 0; i < ARRAY_LENGTH(LIMIT_ATTRIBUTES); i++) PUT_NUMBERS(out, devices[index].limits[i]);
    }
    table_end(out);
}
