/* Provides CUPTI's activity buffers, and decodes the records in those that it returns. */
#pragma once
#include "gpu/cuda/cupti.h"

buffer_request provide_buffer;
buffer_return consume_buffer;

bool has_buffers_in_use(void);
/* Call it from the flusher thread or an API callback; CUPTI forbids flushing in all other callbacks. */
void flush_buffers(uint32_t mode);
