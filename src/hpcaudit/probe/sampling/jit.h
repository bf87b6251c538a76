/* Code that Numba and Julia generate at run time. Both announce it through GDB's JIT interface, as ELF images. */
#pragma once
#include "loader/modules.h"

/* A section of JIT code that has been sampled gets a module number from here on. */
enum { FIRST_JIT_MODULE = 0x4000 };

struct jit_section {
    struct address_range code, eh_frame;
    uintptr_t image; /* the address of the ELF image, which the JIT may free */
    uint32_t image_bytes;
    uint16_t section_index;
    uint16_t module; /* 0 until it is sampled */
};

/* The section that holds `address`, or NULL. Its image is stored with the run. Safe in a signal handler. */
const struct jit_section *find_jit_section(uintptr_t address);
