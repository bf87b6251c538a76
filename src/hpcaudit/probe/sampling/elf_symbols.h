/* Looks up symbols in a module's file, including local ones, which dlsym cannot see. */
#pragma once
#include "loader/modules.h"

/* The run-time address of `name` in the table of `table_type` (SHT_DYNSYM or SHT_SYMTAB), or 0. A nonzero
   `symbol_bytes` skips symbols of another size without reading their names. Opens a file descriptor, so it is for the
   writer thread, which has its own descriptor table. */
uintptr_t find_file_symbol(const struct module *module, uint32_t table_type, const char *name, size_t symbol_bytes);
