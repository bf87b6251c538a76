/* Looks up symbols in the dynamic symbol tables of loaded objects.

   Unlike dlsym, this takes no lock, calls no libc function and leaves dlerror alone. So it works in a signal handler,
   after vfork, and before a sanitizer has initialized its interceptors. It also finds a symbol's default version on
   every glibc, whereas dlsym(RTLD_NEXT) returns the oldest one before glibc 2.36. */
#pragma once
#include <link.h>

#include "core/base.h"

/* In all of these, a NULL `version` means the default version, and the result is NULL if there is no definition. */

void *find_symbol_in(const struct link_map *object, const char *name, const char *version);
/* The first definition after the probe. For libraries that were loaded with the program, or that are never unloaded. */
void *find_next_symbol(const char *name, const char *version);
/* The first definition in any object, the executable included. */
void *find_first_symbol(const char *name);
void *find_executable_symbol(const char *name);
/* libc's definition, whatever else interposes on it. */
void *find_libc_symbol(const char *name);

/* Converts an address from a dynamic section, which the loader relocates on some architectures only. */
INLINE const void *relocate_dynamic_address(uintptr_t bias, uintptr_t address) {
    return (const void *)(address < bias ? bias + address : address);
}
