#include "core/site.h"

#include "core/diagnostics.h"
#include "core/thread.h"
#include "loader/modules.h"

enum { MAX_DETAILED_SITES = 14000, MAX_SITES_WITH_CONTEXT = 20000, MAX_SITES = 1 << 16 };

static struct site *pool;
static uint32_t site_count;

bool sites_start(void) {
    site_count = 0;
    return (pool = allocate_pages(MAX_SITES * sizeof *pool)) != NULL;
}

struct site *site_add(struct thread *thread, uintptr_t address, union site_key key) {
    uint32_t used_count = LOAD(site_count);
    if (used_count >= MAX_DETAILED_SITES) {
        SET_DIAGNOSTIC(sites, "there were more than 14,000 combinations of thread, call site, region, file and size; "
                    "later ones count in the totals only");
        address = key.size_class = key.file = 0;
        struct site *fallback = site_find(thread, address, key);
        if (!fallback && used_count >= MAX_SITES_WITH_CONTEXT) {
            SET_DIAGNOSTIC(regions, "there were too many combinations of region and thread; the regions' times are too low");
            key.context = 0;
            fallback = site_find(thread, address, key);
        }
        if (fallback) return fallback;
        if (used_count >= MAX_SITES - MAX_THREADS) return pool; /* element 0 is never written */
    }
    uint32_t number = FETCH_ADD(site_count, 1) + 1;
    const struct module *module = address ? find_or_scan_module(address - 1) : NULL;
    struct site *site = &pool[number], **bucket = site_get_bucket(thread, address, key);
    *site = (struct site){
        .address = address,
        .key = key,
        .next_in_bucket = *bucket,
        .min_ticks = UINT64_MAX,
        .next_path_ticks = address ? 0 : UINT64_MAX,
        .code_address = address ? encode_code_address(module, address - 1) : 0, /* a return address may lie on the next line */
        .next_of_thread = thread->sites,
        .number = number,
        .caller_kind = module ? module->kind : MODULE_PLAIN,
    };
    *bucket = site;
    STORE(thread->sites, site);
    return site;
}
