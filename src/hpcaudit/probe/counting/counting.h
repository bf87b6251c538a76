/* The counting run of `hpcaudit roofline`: installs instrumented copies of the hot functions, which Python generated,
 * and gives each thread its own counters. roofline/counting/plan.py and x86.py mirror these layouts. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORTED __attribute__((visibility("default")))

#define PLAN_MAGIC 0x31304e414c504148ull   /* "HAPLAN01" */
#define COUNTS_MAGIC 0x323054554f434148ull /* "HACOUT02" */
#define MAX_CPUS 4096

/* The header of the plan file. `function_count` planned_function records follow. */
struct plan {
    uint64_t magic;
    uint32_t counter_count, function_count;
    uint32_t model_always;            /* the cache model runs all the time, not in bursts */
    uint32_t cache_count, cache_sets; /* one model for each last-level cache */
    uint32_t unused;
    uint8_t cache_of_cpu[MAX_CPUS];
};

/* Followed by its patches, its fixups, the original code and the copy, and padded to 8 bytes. */
struct planned_function {
    uint64_t address; /* in the ELF file */
    uint32_t original_size, copy_size, patch_count, fixup_count;
};

/* A jump from offset `site` in the original to offset `target` in the copy. */
struct patch {
    uint32_t site, target;
};

/* Each function has two copies: one only counts, and the other also feeds the cache model. */
struct counter {
    uint64_t counting_only, modelling;
};

/* The per-thread data at %gs. */
struct thread_area {
    uint64_t modelling; /* selects the copy that runs */
    void (*on_sampled_access)(void);
    uint64_t zero;
    struct thread_area *self, *next;
    uint64_t in_use;
    uint64_t padding[2];
    struct counter counters[];
};

extern const struct plan *plan;

/* install.c */
enum { FUNCTION_NOT_FOUND, FUNCTION_INSTALLED, FUNCTION_REFUSED };
bool install_copies(uint64_t *outcomes);

/* threads.c */
bool init_thread_areas(void);
bool have_other_threads_exited(void);
void reset_thread_areas_after_fork(void);
void set_threads_modelling(bool modelling);
struct counter sum_counter(uint32_t counter);
void *map_zeroed(size_t size);

/* cache_model.c */
bool init_cache_model(void);
void sampled_access_entry(void);
