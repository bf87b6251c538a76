#include "sampling/julia.h"

#include <stdlib.h>
#include <string.h>

#include "core/process.h"
#include "core/source.h"
#include "python/frame_table.h"
#include "sampling/elf_symbols.h"

static const char *const COMPILER_ENTRY_NAMES[] = {"jl_compile_method_internal", "jl_type_infer"};

bool has_julia;

static uintptr_t compiler_entries[ARRAY_LENGTH(COMPILER_ENTRY_NAMES)];

bool is_julia_compiler_entry(uintptr_t function_start) {
    for (size_t i = 0; LOAD(has_julia) && i < ARRAY_LENGTH(compiler_entries); i++)
        if (compiler_entries[i] == function_start) return true;
    return false;
}

/* Julia registers its code with GDB's JIT interface only on request. The generated code is the same. */
static bool enable_jit_registration(void) {
    if (strcmp(get_basename(process.program), "julia") == 0) setenv("ENABLE_GDBLISTENER", "1", false);
    return true;
}

static void find_compiler_entries(const char *path UNUSED, bool precedes_summary) {
    static uint32_t checked_module_count;
    while (!precedes_summary && !has_julia && checked_module_count < get_module_count()) {
        const struct module *module = &modules[++checked_module_count];
        if (!starts_with(get_basename(module->path), "libjulia-internal") || !start_frame_table()) continue;
        for (size_t i = 0; i < ARRAY_LENGTH(compiler_entries); i++)
            compiler_entries[i] = find_file_symbol(module, SHT_DYNSYM, COMPILER_ENTRY_NAMES[i], 0);
        STORE(has_julia, true);
        FETCH_ADD(unload_count, 1); /* invalidates the unwinders' caches, which lack these functions' origin */
    }
}

REGISTER_SOURCE(.init = enable_jit_registration, .poll = find_compiler_entries);
