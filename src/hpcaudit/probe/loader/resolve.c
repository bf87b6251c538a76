#include "loader/resolve.h"

#include <dlfcn.h>
#include <string.h>

#include "core/syscall.h"
#include "loader/modules.h"

/* A failed lookup must not show up in the program's next dlerror. */
static void *check_lookup(void *symbol) {
    if (!symbol) dlerror();
    return is_probe_address((uintptr_t)symbol) ? NULL : symbol;
}

void *resolve_global(const char *name) { return check_lookup(dlsym(RTLD_DEFAULT, name)); }

void *resolve_next(const char *name) {
    PRESERVE_ERRNO;
    void *symbol = check_lookup(dlsym(RTLD_NEXT, name)), *object;
    Dl_info info;
    if (!symbol || !dladdr1(symbol, &info, &object, RTLD_DL_LINKMAP)) return symbol;
    void *default_version = find_symbol_in(object, name, NULL);
    return default_version ? default_version : symbol;
}

void *cache_next_symbol(void **cache, const char *name, const char *version) {
    void *symbol = find_next_symbol(name, version);
    if (!symbol) fail_unresolved(name);
    (void)__atomic_exchange_n(cache, symbol, __ATOMIC_RELAXED); /* helgrind reports a plain store as a race */
    return symbol;
}

static void *resolve_in(const char *name, const char *library) {
    void *handle = check_lookup(dlopen(library, RTLD_LAZY | RTLD_NOLOAD));
    if (!handle) return NULL;
    void *symbol = check_lookup(dlsym(handle, name));
    NEXT(dlclose)(handle);
    return symbol;
}

void *resolve_near(const char *name, uintptr_t address) {
    PRESERVE_ERRNO;
    Dl_info library;
    return dladdr((void *)address, &library) ? resolve_in(name, library.dli_fname) : NULL;
}

void *resolve_anywhere(const char *name, uintptr_t caller) {
    PRESERVE_ERRNO;
    void *symbol = resolve_next(name);
    if (!symbol) symbol = resolve_near(name, caller);
    if (symbol) return symbol;
    modules_refresh();
    for (uint32_t index = 1; index <= get_module_count() && !symbol; index++)
        if (modules[index].is_loaded) symbol = resolve_in(name, modules[index].path);
    return symbol;
}

void fail_unresolved(const char *name) {
    char message[256];
    JOIN_STRINGS(message, "symbol lookup error: undefined symbol: ", name, "\n");
    raw_syscall(SYS_write, STDERR_FILENO, message, strlen(message));
    _exit(127);
}
