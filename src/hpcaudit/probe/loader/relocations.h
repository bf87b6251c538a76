/* Inspects what the loader has bound an object's references to. */
#pragma once
#include <link.h>

#include "core/base.h"

struct reference {
    const struct dl_phdr_info *object;
    const char *name;
    bool is_weak;
    uintptr_t *slot; /* the entry in the global offset table */
};

/* Calls `visit` for each reference from `object` to a symbol of another object. */
void for_each_reference(const struct dl_phdr_info *object, void (*visit)(const struct reference *, void *), void *data);

/* A program may test a weak reference to learn whether its MPI or libc has a function. Where only the probe
   defines that function, this resets the reference to NULL. */
void clear_false_weak_references(void);
