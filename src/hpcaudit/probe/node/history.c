/* Memory and the main thread's activity over time, in a fixed number of points whose spacing grows with the run. */
#include "core/source.h"
#include "core/thread.h"
#include "node/memory.h"
#include "output/writer.h"

enum { MAX_POINTS = 256 };

/* The element after the last stored point holds the current values while a summary is written. */
static struct point {
    uint64_t age_ticks, group_ticks[GROUP_COUNT], memory_bytes;
} points[MAX_POINTS + 1];
static size_t point_count;
static uint64_t spacing_ticks;

static bool reset_history(void) {
    point_count = spacing_ticks = 0;
    return true;
}

static struct point read_point(void) {
    uint64_t now = read_ticks();
    struct point point = {.age_ticks = now - process_start.ticks};
    const struct thread *thread = threads[0];
    for (const struct site *site = LOAD(thread->sites); site; site = site->next_of_thread)
        point.group_ticks[get_call_group(site->key.call)] += site->ticks;
    uint64_t start_ticks = LOAD(thread->interval_start_ticks);
    if (LOAD(thread->state) == THREAD_RUNNING && now > start_ticks) point.group_ticks[get_call_group(thread->call)] += now - start_ticks;
    point.memory_bytes = read_memory_usage().resident_bytes;
    return point;
}

static void poll_history(const char *path UNUSED, bool precedes_summary UNUSED) {
    uint64_t age_ticks = read_ticks() - process_start.ticks, last_age_ticks = point_count ? points[point_count - 1].age_ticks : 0;
    if (age_ticks - last_age_ticks < MAX(spacing_ticks, writer_get_period_ns() / 2 * get_ticks_per_ns())) return;
    if (point_count == MAX_POINTS) {
        point_count /= 2;
        for (size_t i = 0; i < point_count; i++) points[i] = points[2 * i + 1];
        spacing_ticks = age_ticks / point_count;
    }
    READ_COUNTERS(points[point_count++] = read_point());
}

static void put_history(struct table_writer *out) {
    struct point *last = &points[point_count];
    if (point_count && read_ticks() - process_start.ticks - last[-1].age_ticks < approximate_ticks_per_ms) last--;
    else *last = read_point();
    table_begin(out, "history age_ticks mpi_ticks openmp_ticks io_ticks memory_bytes");
    for (const struct point *point = points; point <= last; point++)
        PUT_NUMBERS(out, point->age_ticks, point->group_ticks[GROUP_MPI], point->group_ticks[GROUP_OMP],
                    point->group_ticks[GROUP_IO], point->memory_bytes);
    table_end(out);
    if (!last->group_ticks[GROUP_CUDA]) return;
    table_begin(out, "cuda_history age_ticks cuda_ticks");
    for (const struct point *point = points; point <= last; point++)
        PUT_NUMBERS(out, point->age_ticks, point->group_ticks[GROUP_CUDA]);
    table_end(out);
}

REGISTER_SOURCE(.start = reset_history, .poll = poll_history, .write = put_history);
