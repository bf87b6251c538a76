/* Writes all that the process has counted so far as tables, on the writer thread or in a signal handler. */
#pragma once
#include "core/interner.h"
#include "output/chunk.h"

/* `exit_reason` is NULL for a checkpoint. */
void put_summary(struct table_writer *out, const char *exit_reason);
/* Writes `table` with one row (index, name) for each name. `header` is as for `table_begin`. */
void put_names(struct table_writer *out, const char *header, const struct interner *table);
/* Writes a code address as two numbers, module and offset. A raw address gets its module, if that is known by now. */
void put_code_address(struct table_writer *out, uint64_t address);
