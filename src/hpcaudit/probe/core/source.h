/* The registry of event sources. The core knows a source (MPI, OpenMP, I/O, a GPU...) only by these callbacks. */
#pragma once
#include "core/base.h"

struct table_writer;
struct thread;

/* Tables are written in this order, so that a summary that exceeds its slot loses the least important ones. */
enum write_priority { WRITE_FIRST = -1, WRITE_DEFAULT, WRITE_LAST };

/* Every callback is optional. */
struct event_source {
    /* Runs once, before recording starts. A forked child inherits its state. False leaves the process unmeasured. */
    bool (*init)(void);
    /* Runs when recording starts, and again in a forked child. False leaves the process unmeasured. */
    bool (*start)(void);
    /* Runs in a forked child before `start`, to discard what belongs to the parent. */
    void (*fork)(void);
    /* Run in a thread when its recording starts and stops. */
    void (*start_thread)(struct thread *thread);
    void (*stop_thread)(struct thread *thread);
    /* Runs in the exiting thread before the final summary, possibly inside a signal handler. */
    void (*flush)(void);

    /* These two run on the writer thread, which libc does not know of. They may use `raw_syscall` and the functions
       of <string.h>, but no other libc function, no thread-local variable, and so no errno. */

    /* Runs whenever the writer wakes, and before each summary with `precedes_summary` true. `path` is the rank file. */
    void (*poll)(const char *path, bool precedes_summary);
    /* Appends the source's tables to a summary. */
    void (*write)(struct table_writer *out);
    enum write_priority write_priority;
};

/* At file scope, with designated initializers: REGISTER_SOURCE(.start = ..., .write = ...); */
#define REGISTER_SOURCE(...) \
    static struct event_source source __attribute__((section("event_sources"), used, retain, aligned(8))) = {__VA_ARGS__}

extern struct event_source __start_event_sources[] HIDDEN, __stop_event_sources[] HIDDEN;

#define FOR_EACH_SOURCE(source, callback)                                                                      \
    for (const struct event_source *source = __start_event_sources; source < __stop_event_sources; source++) \
        if (source->callback)
