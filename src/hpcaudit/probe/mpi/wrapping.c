#include "mpi/wrapping.h"

#include <stdlib.h>

#include "loader/modules.h"

void *resolve_wrapped(void **cache, const char *name, uintptr_t caller) {
    void *function = resolve_anywhere(name, caller);
    if (!function) fail_unresolved(name);
    (void)__atomic_exchange_n(cache, function, __ATOMIC_RELAXED); /* Helgrind reports a plain store as a race */
    return function;
}

bool is_called_by_mpi(uintptr_t caller) {
    static THREAD_LOCAL const struct module *last;
    if (!last || caller < last->start || caller >= last->end) last = find_or_scan_module(caller);
    return last && last->is_mpi;
}

uint16_t register_file(word file, const char *name) {
    PRESERVE_ERRNO;
    const char *colon = strchr(name, ':'); /* as in "lustre:/scratch/out" */
    char *path = realpath(name, NULL);
    if (!path && colon) path = realpath(colon + 1, NULL);
    uint16_t number = intern_file_name(path ? path : name);
    free(path);
    invalidate_handle(file);
    struct handle_entry *entry = add_handle(file);
    if (entry) entry->file = number;
    return number;
}
