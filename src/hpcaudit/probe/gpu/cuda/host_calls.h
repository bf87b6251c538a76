/* Times the program's CUDA calls, and maps each correlation ID to the call that submitted the work. */
#pragma once
#include "gpu/common/work.h"
#include "gpu/cuda/cupti.h"

bool allocate_host_call_tables(void);
int enable_host_call_callbacks(void *subscriber);
void handle_host_call_event(uint32_t domain, uint32_t id, const struct api_event *event);
/* Ends this thread's open CUDA call, whose return CUPTI will not report. */
void abandon_host_call(void);
struct launch find_launch(uint32_t correlation);
