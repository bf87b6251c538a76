#include "openmp/runtimes.h"

#include <dlfcn.h>
#include <stdlib.h>

#include "loader/modules.h"
#include "loader/relocations.h"
#include "loader/resolve.h"

THREAD_LOCAL const struct runtime *region_runtime;

/* A library that calls OpenMP. `runtime` is NULL if it only appears as the caller because of a tail call. */
struct client {
    struct address_range range;
    const struct runtime *runtime;
    uint32_t unload_count;
    struct client *next;
};

static struct client *clients;
static struct runtime *runtimes;

/* All functions are resolved at once, because a worker's dlsym would deadlock with a library's constructor. */
static const struct runtime *find_defining_runtime(void *function) {
    Dl_info library;
    if (!function || !dladdr(function, &library)) return NULL;
    struct runtime candidate = {.base = (uintptr_t)library.dli_fbase}, *runtime;
    for (runtime = LOAD(runtimes); runtime; runtime = runtime->next)
        if (runtime->base == candidate.base && runtime->functions[0] == resolve_near("GOMP_barrier", candidate.base))
            return runtime;
    /* A tool that was preloaded after the probe still interposes on the runtime. */
    bool is_global = resolve_next("omp_get_thread_num") == resolve_near("omp_get_thread_num", candidate.base);
#define X(name, ...) candidate.functions[FUNCTION_##name] = is_global ? resolve_next(#name) : resolve_near(#name, candidate.base);
    GOMP_FUNCTIONS(X, X, X, X, X, X)
#undef X
    candidate.has_ompt = resolve_near("__kmpc_fork_call", candidate.base) != NULL;
    if (!(runtime = malloc(sizeof *runtime))) fail_unresolved("GOMP_parallel");
    *runtime = candidate;
    do runtime->next = LOAD(runtimes);
    while (!COMPARE_AND_SWAP(runtimes, runtime->next, runtime));
    return runtime;
}

struct search {
    uintptr_t code;
    struct address_range range;
    bool uses_openmp;
    void *bound_function;
};

static void inspect_reference(const struct reference *reference, void *data) {
    struct search *search = data;
    if (!starts_with(reference->name, "omp_") && !starts_with(reference->name, "GOMP_")) return;
    search->uses_openmp = true;
    uintptr_t target = *reference->slot;
    bool is_unbound = target >= search->range.start && target < search->range.end;
    if (target && !is_unbound && !is_probe_address(target)) search->bound_function = (void *)target;
}

static int inspect_object(struct dl_phdr_info *object, size_t size UNUSED, void *data) {
    struct search *search = data;
    struct address_range range = get_address_range(object);
    if (search->code < range.start || search->code >= range.end) return 0;
    search->range = range;
    for_each_reference(object, inspect_reference, search);
    return 1;
}

static const struct runtime *add_client(uintptr_t code) {
    PRESERVE_ERRNO;
    struct search search = {.code = code, .range = {code, code + 1}};
    dl_iterate_phdr(inspect_object, &search);
    /* A reference that the loader has bound is authoritative. With lazy binding, use the loader's search order. */
    void *function = search.bound_function;
    if (search.uses_openmp && !function) function = resolve_next("omp_get_thread_num");
    if (search.uses_openmp && !function) function = resolve_near("omp_get_thread_num", code);
    const struct runtime *runtime = find_defining_runtime(function);
    struct client *client = malloc(sizeof *client);
    if (!client) return runtime;
    *client = (struct client){search.range, runtime, LOAD(unload_count), NULL};
    do client->next = LOAD(clients);
    while (!COMPARE_AND_SWAP(clients, client->next, client));
    return runtime;
}

const struct runtime *find_runtime(uintptr_t code, const char *function_name) {
    const struct client *client = LOAD(clients); /* newest first, so the first stale entry ends the search */
    uint32_t current = LOAD(unload_count);
    while (client && client->unload_count == current && (code < client->range.start || code >= client->range.end))
        client = client->next;
    const struct runtime *runtime = client && client->unload_count == current ? client->runtime : add_client(code);
    if (likely(runtime)) return runtime;
    if (region_runtime) return region_runtime;
    static const struct runtime *fallback;
    if (!fallback) fallback = find_defining_runtime(resolve_anywhere("omp_get_thread_num", code));
    if (!fallback) fail_unresolved(function_name);
    return fallback;
}
