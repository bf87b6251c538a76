/* The process's phase. Any thread may change it; the others split their open interval at their next flush. */
#pragma once
#include "core/base.h"

/* The order is that of PHASES in model/tables.py. */
enum phase { PHASE_STARTUP, PHASE_WINDOW, PHASE_SHUTDOWN, PHASE_PAUSED, PHASE_COUNT };

struct phase_clock {
    enum phase phase;
    uint64_t start_ticks;
    uint64_t completed_ticks[PHASE_COUNT]; /* spent in each phase before `start_ticks` */
};

/* Restarts the clock in PHASE_STARTUP at `process_start`. */
void phase_reset(void);
void phase_set(enum phase phase);
struct phase_clock phase_get_clock(void);

/* Splits the ticks from `start` to `end` among the phases; `before` and `after` are the clock at those times. */
void phase_split(const struct phase_clock *before, const struct phase_clock *after, uint64_t start, uint64_t end,
                 uint64_t phase_ticks[PHASE_COUNT]);
