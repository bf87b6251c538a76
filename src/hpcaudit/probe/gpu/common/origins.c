#include "gpu/common/origins.h"

#include <string.h>

#include "core/thread.h"
#include "gpu/common/work.h"
#include "loader/modules.h"
#include "output/chunk.h"
#include "output/summary.h"
#include "python/call_site.h"

enum { ORIGIN_FRAMES = 12, DETAILED_ORIGINS = 2500, MAX_ORIGINS = 4096, MAX_FRAME_COUNT = 8192, MAX_PYTHON_CALLS = 8192 };

/* Parts of the paths of libraries that call the GPU on behalf of Python code. Their native frames tell the user
   nothing. Other extension modules, such as a C++ simulation driven from Python, keep their native call sites. */
static const char *const PYTHON_FRAMEWORKS[] = {
    "libtorch", "libc10", "/torch/", "/cupy", "/jax", "xla", "/tensorflow/", "/numba", "/cuda/bindings/", "/pycuda/",
    "triton", "libffi", "_cffi_", "/_ctypes",
};

union origin_key {
    struct {
        uint16_t call, context, thread;
        uint8_t phase;
    };
    uint64_t bits;
};

static struct interner frames;  /* keyed by (callee frame, code address) */
static struct interner origins; /* keyed by (outermost frame, origin_key) */
static struct origin_sums {
    uint64_t calls, ticks, min_ticks_plus_1, max_ticks, allocated_bytes;
} *sums;
/* Keyed by a hash of (Python line, origin_key) and by the stack depth. The value is the origin if a framework made the
   call, and 0 otherwise. A hit saves unwinding, which costs more than all the rest of a launch's instrumentation. */
static struct interner python_calls;

bool allocate_origin_tables(void) {
    sums = allocate_pages(MAX_ORIGINS * sizeof *sums);
    return sums && interner_start(&frames, MAX_FRAME_COUNT) && interner_start(&python_calls, MAX_PYTHON_CALLS) &&
           interner_start(&origins, MAX_ORIGINS);
}

static union origin_key build_origin_key(const struct thread *thread, enum call call) {
    union origin_key key = {.bits = 0};
    key.call = call, key.context = thread->scope.context;
    key.thread = thread->number, key.phase = thread->scope.phase;
    return key;
}

static uint32_t intern_origin(union origin_key key, const uint64_t *addresses, uint32_t depth) {
    uint32_t frame = 0;
    for (uint32_t i = 0, next; i < depth && (next = intern(&frames, frame, addresses[i], 0)); i++) frame = next;
    uint32_t origin = interner_find(&origins, frame, key.bits);
    if (likely(origin)) return origin;
    if (interner_get_count(&origins) < DETAILED_ORIGINS) return interner_add(&origins, frame, key.bits, 0);
    report_table_overflow();
    key.context = 0;
    return intern(&origins, 0, key.bits, 0);
}

uint32_t find_origin_at_site(const struct thread *thread) {
    uint64_t address = thread->address ? encode_code_address(find_module(thread->address - 1), thread->address - 1) : 0;
    return intern_origin(build_origin_key(thread, thread->call), &address, address != 0);
}

static bool is_in_python_framework(uintptr_t return_address) {
    const struct module *module = find_module(return_address - 1);
    for (size_t i = 0; module && i < ARRAY_LENGTH(PYTHON_FRAMEWORKS); i++)
        if (strstr(module->path, PYTHON_FRAMEWORKS[i])) return true;
    return !module;
}

uint32_t find_origin_on_stack(struct thread *thread, enum call call) {
    union origin_key key = build_origin_key(thread, call);
    uintptr_t python_address = get_python_call_site(thread);
    uint32_t stack_position = (uintptr_t)__builtin_frame_address(0);
    uint64_t hash = hash_integer(python_address) ^ key.bits;
    uint32_t cached = python_address ? interner_find(&python_calls, stack_position, hash) : 0;
    if (cached && python_calls.entries[cached].value) {
        thread->address = python_address;
        return python_calls.entries[cached].value;
    }
    uint64_t addresses[ORIGIN_FRAMES];
    uint32_t depth = unwind_program_frames(thread, addresses, ORIGIN_FRAMES, &thread->address);
    if (!python_address || cached) return intern_origin(key, addresses, depth);
    bool is_framework = is_in_python_framework(thread->address);
    if (is_framework) thread->address = python_address, addresses[0] = python_address - 1, depth = 1;
    uint32_t origin = intern_origin(key, addresses, depth);
    interner_add(&python_calls, stack_position, hash, is_framework ? origin : 0);
    return origin;
}

enum phase get_origin_phase(uint32_t origin) { return (union origin_key){.bits = origins.entries[origin].key}.phase; }

void count_origin_call(uint32_t origin, uint64_t elapsed_ticks, uint64_t allocated_bytes) {
    struct origin_sums *sum = &sums[origin];
    sum->calls++;
    sum->ticks += elapsed_ticks;
    sum->min_ticks_plus_1 = MIN(sum->min_ticks_plus_1 - 1, elapsed_ticks) + 1;
    sum->max_ticks = MAX(sum->max_ticks, elapsed_ticks);
    sum->allocated_bytes += allocated_bytes;
}

void put_origins(struct table_writer *out) {
    uint32_t last_origin = origins.capacity ? interner_get_count(&origins) : 0;
    table_begin(out, "gpu_origins origin frame thread phase context call calls ticks min_ticks_plus_1 max_ticks sent_bytes");
    for (uint32_t index = 1; index <= last_origin; index++) {
        union origin_key key = {.bits = origins.entries[index].key};
        const struct origin_sums *sum = &sums[index];
        PUT_NUMBERS(out, index, origins.entries[index].parent, key.thread, key.phase, key.context, key.call, sum->calls,
                    sum->ticks, sum->min_ticks_plus_1, sum->max_ticks, sum->allocated_bytes);
    }
    table_end(out);
    table_begin(out, "gpu_frames frame callee module offset");
    for (uint32_t index = 1, last = last_origin ? interner_get_count(&frames) : 0; index <= last; index++) {
        PUT_NUMBERS(out, index, frames.entries[index].parent);
        put_code_address(out, frames.entries[index].key);
    }
    table_end(out);
}
