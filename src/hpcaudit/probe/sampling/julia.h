/* Recognizes Julia's compiler, whose deep and always different stacks would fill the table of call paths. */
#pragma once
#include "core/base.h"

/* True once the process is known to run Julia. */
extern bool has_julia;

bool is_julia_compiler_entry(uintptr_t function_start);
