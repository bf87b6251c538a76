#include "gpu/common/collectives.h"

#include <string.h>

#include "core/interner.h"
#include "output/chunk.h"

enum { MAX_COLLECTIVES = 1024, MAX_SEQUENCES = 4096, MAX_SAMPLES = 2048 };

static struct interner collectives; /* keyed by (operation, communicator) */
static struct interner sequences;   /* keyed by (collective, context); the value is the launch count */
static struct collective_sample {
    uint32_t row, sequence;
    uint64_t time_ns;
} *samples;
static uint32_t sample_count;
/* A launch is sampled if the hash of its sequence number has none of these bits. The rule is the same on every rank,
   so all ranks keep the same launches without communicating. */
static uint64_t sampling_mask;

bool allocate_collective_tables(void) {
    samples = allocate_pages(MAX_SAMPLES * sizeof *samples);
    return samples && interner_start(&collectives, MAX_COLLECTIVES) && interner_start(&sequences, MAX_SEQUENCES);
}

bool is_collective_kernel(const char *symbol) {
    if (starts_with(symbol, "_Z")) symbol += 2 + strspn(symbol + 2, "0123456789");
    return starts_with(symbol, "nccl") && strstr(symbol, "Kernel");
}

struct collective_launch begin_collective_launch(enum collective_operation operation, uint64_t communicator,
                                                 uintptr_t context, uint64_t bytes) {
    uint32_t collective = collectives.capacity ? intern(&collectives, operation, communicator, 0) : 0;
    uint32_t counter = collective ? intern(&sequences, collective, context, 0) : 0;
    if (!counter) return (struct collective_launch){0};
    return (struct collective_launch){bytes, FETCH_ADD(sequences.entries[counter].value, 1), collective};
}

static bool is_sampled(uint32_t sequence) { return !(hash_integer(sequence + UINT64_C(1)) >> 24 & sampling_mask); }

static void halve_sampling_rate(void) {
    uint32_t kept_count = 0;
    sampling_mask = sampling_mask << 1 | 1;
    for (uint32_t i = 0; i < sample_count; i++)
        if (is_sampled(samples[i].sequence)) samples[kept_count++] = samples[i];
    STORE(sample_count, kept_count);
}

void sample_collective(uint32_t row, uint32_t sequence, uint64_t time_ns) {
    if (sample_count == MAX_SAMPLES && is_sampled(sequence)) halve_sampling_rate();
    if (sample_count == MAX_SAMPLES || !is_sampled(sequence)) return;
    samples[sample_count] = (struct collective_sample){row, sequence, time_ns};
    STORE(sample_count, sample_count + 1);
}

void put_collectives(struct table_writer *out) {
    table_begin(out, "gpu_collectives collective operation communicator");
    for (uint32_t index = 1, last = interner_get_count(&collectives); index <= last; index++)
        PUT_NUMBERS(out, index, collectives.entries[index].parent, collectives.entries[index].key);
    table_end(out);
    table_begin(out, "gpu_collective_samples row sequence time_ns");
    for (uint32_t i = 0, count = LOAD(sample_count); i < count; i++)
        PUT_NUMBERS(out, samples[i].row, samples[i].sequence, samples[i].time_ns);
    table_end(out);
}
