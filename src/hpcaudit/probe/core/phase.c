#include "core/phase.h"

#include "core/thread.h"

/* A change fills the next element and then publishes it, so that readers never wait. */
static struct phase_clock history[16];
static unsigned latest_index;
static bool is_locked;

void phase_reset(void) {
    is_locked = false;
    history[latest_index] = (struct phase_clock){.start_ticks = process_start.ticks};
}

struct phase_clock phase_get_clock(void) { return history[LOAD(latest_index)]; }

void phase_set(enum phase phase) {
    while (!COMPARE_AND_SWAP(is_locked, false, true)) continue;
    struct phase_clock clock = phase_get_clock();
    uint64_t now = read_ticks();
    clock.completed_ticks[clock.phase] += now - clock.start_ticks;
    clock.start_ticks = now;
    clock.phase = phase;
    unsigned next = (latest_index + 1) % ARRAY_LENGTH(history);
    history[next] = clock;
    STORE(latest_index, next);
    STORE(is_locked, false);
    FOR_EACH_THREAD(thread) __atomic_store_n(&thread->next_flush_ticks, 0, __ATOMIC_SEQ_CST);
}

static int64_t get_total_ticks(const struct phase_clock *clock, enum phase phase, uint64_t time) {
    return clock->completed_ticks[phase] + (clock->phase == phase ? time - clock->start_ticks : 0);
}

void phase_split(const struct phase_clock *before, const struct phase_clock *after, uint64_t start, uint64_t end,
                 uint64_t phase_ticks[PHASE_COUNT]) {
    uint64_t remaining_ticks = end > start ? end - start : 0;
    for (enum phase phase = 0; phase < PHASE_COUNT; phase++) {
        /* Clamped, because a change may fall between a thread's reading of the time and of the phase. */
        int64_t elapsed_ticks = get_total_ticks(after, phase, end) - get_total_ticks(before, phase, start);
        phase_ticks[phase] = MIN((uint64_t)MAX(elapsed_ticks, 0), remaining_ticks);
        remaining_ticks -= phase_ticks[phase];
    }
}
