/* Identifies the host calls that submit GPU work, and sums their times.

   An origin is a distinct (thread, call, call stack, phase, context). It keeps several frames, because only the
   symbols tell user code from a statically linked runtime or a compiler-generated stub. Index 0 means unknown. */
#pragma once
#include "core/calls.h"
#include "core/phase.h"

struct table_writer;
struct thread;

bool allocate_origin_tables(void);
/* The origin of the `call` that the thread is entering, from its stack. Also sets the call's site, `thread->address`. */
uint32_t find_origin_on_stack(struct thread *thread, enum call call);
/* The origin of the thread's open call, from `thread->address` alone. */
uint32_t find_origin_at_site(const struct thread *thread);
enum phase get_origin_phase(uint32_t origin);
void count_origin_call(uint32_t origin, uint64_t elapsed_ticks, uint64_t allocated_bytes);
void put_origins(struct table_writer *out);
