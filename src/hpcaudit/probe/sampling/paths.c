#include "sampling/paths.h"

#include "core/diagnostics.h"
#include "core/source.h"
#include "core/thread.h"
#include "output/summary.h"

enum { CAPACITY = 1 << 15 };

struct interner paths, samples;

static bool start_path_tables(void) { return interner_start(&paths, CAPACITY) && interner_start(&samples, CAPACITY); }

/* As the tables fill, new samples lose their line and then their callers, so that late functions still get names. */
enum { MAX_ENTRIES_WITH_LINES = 16000, MAX_ENTRIES_WITH_CALLERS = 22000, MAX_ENTRIES_WITH_FUNCTIONS = 26000 };

static uint32_t intern_below_limit(struct interner *table, uint32_t parent, uint64_t key, uint32_t limit) {
    uint32_t index = interner_find(table, parent, key);
    bool has_capacity = MAX(interner_get_count(&paths), interner_get_count(&samples)) < limit;
    return index || !has_capacity ? index : interner_add(table, parent, key, 0);
}

static uint32_t intern_sample(const struct site *site, uint32_t callers, uint64_t leaf, uint32_t limit) {
    uint32_t path = intern_below_limit(&paths, callers, leaf, limit);
    return path ? intern_below_limit(&samples, site->number, path, limit) : 0;
}

void add_sample(const struct site *site, const struct unwinder *stack, uint64_t weight_ticks) {
    if (!stack->depth) return;
    uint32_t unknown = intern(&paths, 0, PLACE_UNKNOWN_CALLERS, 0), callers = stack->is_complete ? 0 : unknown;
    bool has_callers = true;
    for (uint32_t i = stack->depth - 1; i > 0 && has_callers; i--)
        has_callers = (callers = intern_below_limit(&paths, callers, stack->code_addresses[i], MAX_ENTRIES_WITH_CALLERS));

    uint32_t sample = has_callers ? intern_sample(site, callers, stack->code_addresses[0], MAX_ENTRIES_WITH_LINES) : 0;
    if (!sample)
        SET_DIAGNOSTIC(stacks, "there were more than 16,000 call paths; later ones lost their line, then their callers");
    if (!sample && has_callers) sample = intern_sample(site, callers, stack->leaf_function, MAX_ENTRIES_WITH_CALLERS);
    if (!sample) sample = intern_sample(site, unknown, stack->leaf_function, MAX_ENTRIES_WITH_FUNCTIONS);
    if (!sample) sample = intern(&samples, site->number, unknown, 0);
    samples.entries[sample].value += weight_ticks; /* a site, and so its samples, belong to one thread */
    if (current_thread->tracer) trace_sample(current_thread, site, samples.entries[sample].key, weight_ticks);
}

static void put_samples(struct table_writer *out) {
    uint32_t sample_count = interner_get_count(&samples); /* read first, so that every sample's path is written */
    table_begin(out, "paths parent module offset");
    for (uint32_t index = 1, path_count = interner_get_count(&paths); index <= path_count; index++) {
        PUT_NUMBERS(out, paths.entries[index].parent);
        put_code_address(out, paths.entries[index].key);
    }
    table_end(out);
    table_begin(out, "samples site path kiloticks");
    for (const struct interned *sample = samples.entries + 1; sample <= samples.entries + sample_count; sample++)
        PUT_NUMBERS(out, sample->parent, sample->key, (sample->value + 999) / 1000);
    table_end(out);
}

REGISTER_SOURCE(.start = start_path_tables, .write = put_samples, .write_priority = WRITE_LAST);
