/* Writes the process's rank file: checkpoints from the writer thread, and the final summary from the exiting thread.

   The writer is created with clone, not pthread_create. So libc and libstdc++ keep their single-threaded fast paths,
   and the writer gets no copy of the program's thread-local data. core/source.h says what its code may call. */
#pragma once
#include "core/base.h"

/* A counter belongs to one thread, which updates it with plain stores for speed, so a reader may miss its latest value.
   This marks such reads for the test that builds the probe with ThreadSanitizer. */
#ifdef CHECKS_DATA_RACES
void AnnotateIgnoreReadsBegin(const char *file, int line), AnnotateIgnoreReadsEnd(const char *file, int line);
#define READ_COUNTERS(expression) (AnnotateIgnoreReadsBegin("", 0), (expression), AnnotateIgnoreReadsEnd("", 0))
#else
#define READ_COUNTERS(expression) (expression)
#endif

/* The first thread's, whose thread-local storage is never freed. */
extern void *main_thread_pointer;

bool writer_prepare(void);
void writer_start(void);
/* Leaves the start to `writer_start_deferred`, which most short processes never reach. */
void writer_defer_start(void);
/* Starts the thread if that was deferred. Safe in a signal handler. */
void writer_start_deferred(void);
/* Waits until the thread has exited. Returns false if it was neither running nor deferred. */
bool writer_stop(void);
/* Stops the thread for good, because the program has reached its limit on processes. Returns as `writer_stop`. */
bool writer_yield_task_slot(void);
/* Called when the main thread exits and the process goes on. */
void writer_notify_main_exit(void);
/* Asks the thread to poll the event sources and to scan for new libraries. Safe in a signal handler. */
void writer_wake(void);
void writer_request_checkpoint(void);

/* No checkpoint follows the final summary, unless `writer_resume` is called. Safe in a signal handler. */
void writer_write_final(const char *exit_reason);
void writer_resume(void);
bool writer_has_written(void);
/* The time between the writer's wake-ups, which grows with the age of the process. */
uint64_t writer_get_period_ns(void);
