/* Decodes CPython's strings and line tables. Corrupt objects give wrong results or a failed reader, never a fault. */
#pragma once
#include "sampling/memory_reader.h"

/* Writes the str object at `string` to `text` as terminated UTF-8, truncated to `capacity`. False if it is no str. */
bool read_python_string(struct memory_reader *reader, uintptr_t string, char *text, size_t capacity);
/* The source line of the instruction that is `offset_bytes` into the bytecode of the code object at `code`. */
uint32_t read_line_number(struct memory_reader *reader, uintptr_t code, int64_t offset_bytes);
