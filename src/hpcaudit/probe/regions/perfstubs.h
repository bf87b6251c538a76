/* Makes the library in probe/perfstubs the process's PerfStubs tool, unless it has one. */
#pragma once
#include "core/base.h"

extern bool serves_perfstubs;

/* PerfStubs prints this when it finds a tool. Without the probe it would find none, so the line is suppressed. */
INLINE bool is_perfstubs_greeting(const char *text) {
    return unlikely(text && text[0] == 'F') && serves_perfstubs && starts_with(text, "Found ps_tool_initialize(), ");
}
