#include "regions/regions.h"

#include "core/diagnostics.h"
#include "core/source.h"
#include "core/timing.h"
#include "loader/modules.h"
#include "output/summary.h"

enum { CONTEXT_CAPACITY = 8192, NESTED_CONTEXTS = 5000 };

struct interner region_names, contexts;

static uint8_t flags[REGION_OTHERS + 1];

static bool init_regions(void) {
    return interner_start(&region_names, REGION_OTHERS) && interner_start(&contexts, CONTEXT_CAPACITY);
}

static uint16_t add_context(uint16_t outer, uint64_t region, uint64_t code_address) {
    /* A region that is entered again inside itself counts once. */
    for (uint16_t open = outer; open; open = contexts.entries[open].parent)
        if (contexts.entries[open].key == region) return outer;
    bool has_capacity = !outer || interner_get_count(&contexts) < NESTED_CONTEXTS;
    uint16_t context = has_capacity ? interner_add(&contexts, outer, region, code_address) : 0;
    if (!context)
        SET_DIAGNOSTIC(regions, "regions were nested in more than 5,000 ways; later ones count in their parents only");
    return context ? context : outer;
}

INLINE uint16_t get_user_context(uint16_t outer, uint16_t region) {
    uint16_t context = interner_find(&contexts, outer, region);
    return likely(context) ? context : add_context(outer, region, 0);
}

uint16_t get_openmp_context(uint16_t outer, uintptr_t address) {
    uint16_t context = interner_find(&contexts, outer, OPENMP_REGION | address);
    return likely(context) ? context
                           : add_context(outer, OPENMP_REGION | address,
                                         encode_code_address(find_or_scan_module(address), address));
}

uint64_t region_start(const char *name, size_t length) {
    uint64_t hash = hash_name(name, length);
    struct thread *thread = enter_probe();
    if (!thread) return hash;
    struct region_stack *stack = &thread->regions;
    if (likely(stack->depth < MAX_REGION_DEPTH)) {
        uint32_t number = intern_name(&region_names, hash, name, length);
        struct open_region open = {hash, number ? number : REGION_OTHERS, thread->scope.context};
        stack->open[stack->depth] = open;
        close_user_interval(thread, read_ticks());
        set_context(thread, get_user_context(open.outer_context, open.region));
        thread->user_site->calls += thread->scope.context != open.outer_context;
    } else {
        SET_DIAGNOSTIC(regions, "regions were nested more than 64 deep; the deeper ones count in their parents only");
    }
    stack->depth++;
    leave_probe(thread);
    return hash;
}

/* Stops a region that is not the innermost. Those inside it stay open, in new contexts. */
static void stop_out_of_order(struct thread *thread, uint64_t name_hash) {
    struct region_stack *stack = &thread->regions;
    uint32_t level = stack->depth;
    while (level && stack->open[level - 1].name_hash != name_hash) level--;
    if (!level) {
        flags[interner_find(&region_names, 0, name_hash)] |= REGION_UNSTARTED;
        return;
    }
    close_user_interval(thread, read_ticks());
    flags[stack->open[level - 1].region] |= REGION_OVERLAPPED;
    uint16_t context = stack->open[level - 1].outer_context;
    for (; level < stack->depth; level++) {
        struct open_region open = stack->open[level];
        flags[open.region] |= REGION_OVERLAPPED;
        open.outer_context = context;
        stack->open[level - 1] = open;
        context = get_user_context(context, open.region);
    }
    stack->depth--;
    set_context(thread, context);
}

void region_stop(uint64_t name_hash) {
    struct thread *thread = enter_probe();
    if (!thread) return;
    struct region_stack *stack = &thread->regions;
    if (unlikely(stack->depth > MAX_REGION_DEPTH)) {
        stack->depth--;
    } else if (likely(stack->depth) && (stack->open[stack->depth - 1].name_hash == name_hash || !name_hash)) {
        close_user_interval(thread, read_ticks());
        set_context(thread, stack->open[--stack->depth].outer_context);
    } else {
        stop_out_of_order(thread, name_hash);
    }
    leave_probe(thread);
}

static bool is_region_open(const struct region_stack *stack, uint32_t region) {
    for (uint32_t level = 0; level < MIN(stack->depth, MAX_REGION_DEPTH); level++)
        if (stack->open[level].region == region) return true;
    return false;
}

/* Flags the regions that an exiting thread leaves open. */
static void flag_open_regions(struct thread *thread) {
    struct region_stack *stack = &thread->regions;
    for (stack->depth = MIN(stack->depth, MAX_REGION_DEPTH); stack->depth; stack->depth--)
        flags[stack->open[stack->depth - 1].region] |= REGION_UNSTOPPED;
}

static unsigned get_region_flags(uint32_t region) {
    FOR_EACH_THREAD(thread) {
        if (is_region_open(&thread->regions, region)) return flags[region] | REGION_UNSTOPPED;
    }
    return flags[region];
}

static void put_regions(struct table_writer *out) {
    put_names(out, "region_names region $name", &region_names);
    table_begin(out, "contexts context parent region flags module offset");
    for (uint32_t number = 1; number <= interner_get_count(&contexts); number++) {
        const struct interned *context = &contexts.entries[number];
        bool is_openmp = context->key & OPENMP_REGION;
        uint64_t region = is_openmp ? 0 : context->key;
        PUT_NUMBERS(out, number, context->parent, region, is_openmp ? 0 : get_region_flags(region));
        put_code_address(out, is_openmp ? context->value : 0);
    }
    table_end(out);
}

REGISTER_SOURCE(.init = init_regions, .stop_thread = flag_open_regions, .write = put_regions);
