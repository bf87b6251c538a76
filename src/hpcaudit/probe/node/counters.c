#include "node/counters.h"

#include <fcntl.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/diagnostics.h"
#include "core/interner.h"
#include "core/source.h"

static struct event {
    char name[64];
    unsigned type;
    unsigned long long config;
} events[MAX_EVENTS];
static int event_count;

/* (site number, event) for counts, and (site number, MAX_EVENTS + event) for the ticks that they were taken in. */
static struct interner totals;

/* HPCAUDIT_EVENTS is a list of name=type:config, which execution/perf_events.py has resolved. */
static bool parse_event_list(void) {
    const char *list = getenv("HPCAUDIT_EVENTS");
    for (int length = 0; list && event_count < MAX_EVENTS; list += length, event_count++) {
        struct event *event = &events[event_count];
        if (sscanf(list, " %63[^=]=%u:%llx%n", event->name, &event->type, &event->config, &length) != 3) break;
    }
    return true;
}

int find_counter_index(const char *name) {
    int index = event_count - 1;
    while (index >= 0 && strcmp(events[index].name, name) != 0) index--;
    return index;
}

static bool reset_totals(void) {
    if (event_count && !interner_start(&totals, 1 << 14)) event_count = 0;
    return true;
}

static int open_event(const struct event *event) {
    struct perf_event_attr attributes = {
        .size = sizeof attributes,
        .type = event->type,
        .config = event->config,
        .read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING,
        .exclude_kernel = true,
        .exclude_hv = true,
    };
    int descriptor = syscall(SYS_perf_event_open, &attributes, 0, -1, -1, PERF_FLAG_FD_CLOEXEC);
    if (descriptor < 0) {
        bool is_forbidden = errno == EACCES || errno == EPERM;
        SET_DIAGNOSTIC(counters, is_forbidden ? "perf events are forbidden here (kernel.perf_event_paranoid, or a container's rules)"
                                 : "the processor does not offer them here, as is usual in a virtual machine");
        return -1;
    }
    /* Above the numbers that the program expects, and within the last quarter of RLIMIT_NOFILE. */
    int moved_descriptor = fcntl(descriptor, F_DUPFD_CLOEXEC, (int)MIN(get_resource_limit(RLIMIT_NOFILE) / 4 * 3, 4096));
    syscall(SYS_close, descriptor);
    if (moved_descriptor < 0) SET_DIAGNOSTIC(counters, "the limit on open files (ulimit -n) left no room for every thread's counters");
    return moved_descriptor;
}

void counters_open(struct thread_counters *counters) {
    counters->count = 0;
    for (int i = 0; i < event_count; i++) {
        struct counter *counter = &counters->events[i];
        *counter = (struct counter){.descriptor = open_event(&events[i])};
        if (counter->descriptor < 0) continue;
        ioctl(counter->descriptor, PERF_EVENT_IOC_ID, &counter->id);
        counters->count = i + 1;
    }
}

/* The program may have closed the descriptor, and reused its number for a file of its own. */
static bool is_descriptor_valid(const struct counter *counter) {
    uint64_t id;
    return counter->descriptor >= 0 && ioctl(counter->descriptor, PERF_EVENT_IOC_ID, &id) == 0 && id == counter->id;
}

void counters_close(struct thread_counters *counters) {
    for (int i = 0; i < counters->count; i++)
        if (is_descriptor_valid(&counters->events[i])) syscall(SYS_close, counters->events[i].descriptor);
    counters->count = 0;
}

void counters_charge(struct thread_counters *counters, const struct site *user_site, uint64_t user_ticks, uint64_t span_ticks) {
    /* A reading that includes much waiting in MPI or OpenMP would count the spinning. */
    bool is_mostly_user_code = user_ticks >= span_ticks * 0.98;
    for (int i = 0; i < counters->count; i++) {
        struct counter *counter = &counters->events[i];
        struct counter_reading last = counter->last, *now = &counter->last;
        if (!is_descriptor_valid(counter) || syscall(SYS_read, counter->descriptor, now, sizeof *now) != sizeof *now) continue;
        if (!is_mostly_user_code || now->running_ns == last.running_ns) continue;
        /* With more events than counters, each runs for a fraction of the time. */
        double running_fraction = (double)(now->running_ns - last.running_ns) / (now->enabled_ns - last.enabled_ns);
        uint32_t count = intern(&totals, user_site->number, i, 0), time = intern(&totals, user_site->number, MAX_EVENTS + i, 0);
        if (!count || !time) continue;
        totals.entries[count].value += now->value - last.value;
        totals.entries[time].value += user_ticks * running_fraction;
    }
}

static void put_counters(struct table_writer *out) {
    if (!event_count) return;
    table_begin(out, "events event $name");
    for (int i = 0; i < event_count; i++) {
        PUT_NUMBERS(out, i);
        put_text(out, events[i].name);
    }
    table_end(out);
    table_begin(out, "counters site event value counted_ticks");
    for (const struct interned *count = totals.entries + 1; count <= totals.entries + interner_get_count(&totals); count++) {
        uint32_t time = count->key < MAX_EVENTS ? interner_find(&totals, count->parent, MAX_EVENTS + count->key) : 0;
        if (time) PUT_NUMBERS(out, count->parent, count->key, count->value, totals.entries[time].value);
    }
    table_end(out);
}

REGISTER_SOURCE(.init = parse_event_list, .start = reset_totals, .write = put_counters);
