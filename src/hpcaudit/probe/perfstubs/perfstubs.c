/* A PerfStubs tool (see its tool.h) that turns timers into regions. It is a separate library, which the probe
   loads only where there is no other tool. */
#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "core/base.h"

void hpcaudit_probe_start(const char *name, size_t length) __attribute__((weak));
void hpcaudit_probe_stop(const char *name, size_t length) __attribute__((weak));

static void start_region(const char *name) {
    if (hpcaudit_probe_start && name) hpcaudit_probe_start(name, strlen(name));
}

static void stop_region(const char *name) {
    if (hpcaudit_probe_stop && name) hpcaudit_probe_stop(name, strlen(name));
}

EXPORT void ps_tool_initialize(void) {}
EXPORT void ps_tool_register_thread(void) {}
EXPORT void ps_tool_finalize(void) {}

/* A timer is an interned copy of its name, because some clients create the timer anew for each use. */
EXPORT void *ps_tool_timer_create(const char *name) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static void *names;
    char *copy = strdup(name);
    pthread_mutex_lock(&lock);
    char **node = copy ? tsearch(copy, &names, (int (*)(const void *, const void *))strcmp) : NULL;
    char *timer = node ? *node : NULL;
    pthread_mutex_unlock(&lock);
    if (timer != copy) free(copy);
    return timer;
}

EXPORT void ps_tool_timer_start(void *timer) { start_region(timer); }
EXPORT void ps_tool_timer_stop(void *timer) { stop_region(timer); }
EXPORT void ps_tool_start_string(const char *name) { start_region(name); }
EXPORT void ps_tool_stop_string(const char *name) { stop_region(name); }
EXPORT void ps_tool_dynamic_phase_start(const char *name, int iteration UNUSED) { start_region(name); }
EXPORT void ps_tool_dynamic_phase_stop(const char *name, int iteration UNUSED) { stop_region(name); }

EXPORT void ps_tool_stop_current(void) {
    if (hpcaudit_probe_stop) hpcaudit_probe_stop(NULL, 0);
}
