/* Finds the function that a call would have reached without the probe. */
#pragma once
#include "loader/symbols.h"

/* These four use dlsym, so they follow the scopes that dlopen creates, and are not safe in a signal handler. */

/* The first definition in the global scope, or NULL. */
void *resolve_global(const char *name);
/* The next definition in the global scope, or NULL. */
void *resolve_next(const char *name);
/* The definition in the library at `address` or in its dependencies, or NULL. */
void *resolve_near(const char *name, uintptr_t address);
/* The result of `resolve_next` or `resolve_near`, or else the definition in any loaded library, or NULL. */
void *resolve_anywhere(const char *name, uintptr_t caller);
/* Exits as the loader would have, had the probe not defined `name`. */
_Noreturn void fail_unresolved(const char *name);

/* Stores the result of `find_next_symbol` in `cache`, and exits if it is NULL. */
void *cache_next_symbol(void **cache, const char *name, const char *version);

/* The C library's `name`, with its type. Safe in a signal handler and after vfork. */
#define NEXT(name) ((__typeof__(name) *)NEXT_SYMBOL(#name, NULL))
#define NEXT_SYMBOL(name, version)                                              \
    ({                                                                          \
        static void *cache;                                                     \
        void *cached = __atomic_load_n(&cache, __ATOMIC_RELAXED);               \
        likely(cached) ? cached : cache_next_symbol(&cache, name, version);     \
    })

/* Exports `wrapper` as `name@version`. Only references to that version bind to it, and dlsym does not see it. Needed
   where the versions of a function differ, or where an older glibc lacks it. List `version` in probe.map. */
#define EXPORT_VERSION(wrapper, name, version) __asm__(".symver " #wrapper ", " #name "@" version);
