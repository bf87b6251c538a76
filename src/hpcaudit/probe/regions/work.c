/* The FLOPs and bytes that a program declares for its open region. */
#include "core/diagnostics.h"
#include "core/interner.h"
#include "core/source.h"
#include "core/timing.h"
#include "output/chunk.h"

enum { FLOPS, BYTES };

/* (site number, FLOPS or BYTES). A site belongs to one thread, so its sums need no lock. */
static struct interner totals;

static bool start_declared_work(void) { return interner_start(&totals, 1 << 14); }

static void add_work(const struct site *site, int quantity, double amount) {
    if (amount == 0) return;
    uint32_t total = amount > 0 && amount < 0x1p63 ? intern(&totals, site->number, quantity, 0) : 0;
    if (total) totals.entries[total].value += (uint64_t)(amount + 0.5);
    else
        SET_DIAGNOSTIC(regions,
                       "some declared work was negative, not a number or in too many regions, and was left out");
}

EXPORT void hpcaudit_probe_work(double flops, double bytes) {
    struct thread *thread = enter_probe();
    if (!thread) return;
    add_work(thread->user_site, FLOPS, flops);
    add_work(thread->user_site, BYTES, bytes);
    leave_probe(thread);
}

static void put_declared_work(struct table_writer *out) {
    table_begin(out, "declared_work site is_bytes value");
    for (const struct interned *total = totals.entries + 1; total <= totals.entries + interner_get_count(&totals);
         total++)
        PUT_NUMBERS(out, total->parent, total->key, total->value);
    table_end(out);
}

REGISTER_SOURCE(.start = start_declared_work, .write = put_declared_work);
