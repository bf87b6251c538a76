/* A write-back LRU model of each last-level cache, fed with one cache line in 64.
 * Threads share a model without a lock: a race can miscount a line, and nothing worse. */
#include <cpuid.h>

#include "counting.h"

#define WAYS 16
#define LINE_SHIFT 6
#define DIRTY ((uint64_t)1 << 63)
#define CPUID_RDTSCP (1u << 27)

/* Most recently used first. */
struct cache_set {
    uint64_t lines[WAYS];
};

static struct cache_set *sets;

bool init_cache_model(void) {
    unsigned eax, ebx, ecx, edx;
    /* The copies hash addresses with rorx and crc32; every processor with the first has the second. */
    bool has_bmi2 = __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && (ebx & bit_BMI2);
    bool has_rdtscp = __get_cpuid(0x80000001, &eax, &ebx, &ecx, &edx) && (edx & CPUID_RDTSCP);
    if (has_bmi2 && has_rdtscp && plan->cache_sets)
        sets = map_zeroed((size_t)plan->cache_count * plan->cache_sets * sizeof *sets);
    return sets != NULL;
}

/* This runs in the middle of the program's loops, so it may not touch a vector register or call the C library.
 * `site` is twice the index of the counter to increment, plus one for a store. */
__attribute__((used, target("general-regs-only"))) static void model_sampled_access(uint64_t address, uint64_t site) {
    uint32_t cpu;
    __asm__ volatile("rdtscp" : "=c"(cpu) : : "eax", "edx");
    uint64_t line = address >> LINE_SHIFT;
    uint64_t set = ((line * 0x9e3779b97f4a7c15ull) >> 32) * plan->cache_sets >> 32;
    volatile uint64_t *lines = sets[(size_t)plan->cache_of_cpu[cpu % MAX_CPUS] * plan->cache_sets + set].lines;

    int way = 0;
    while (way < WAYS - 1 && (lines[way] & ~DIRTY) != line)
        way++;
    uint64_t entry = lines[way], transfers = 0;
    if ((entry & ~DIRTY) != line) {
        entry = line;
        transfers++;
    }
    /* The write-back is charged now, to the code that causes it, not later to the code that evicts the line. */
    if ((site & 1) && !(entry & DIRTY)) {
        entry |= DIRTY;
        transfers++;
    }
    for (; way > 0; way--)
        lines[way] = lines[way - 1];
    lines[0] = entry;

    struct thread_area *area;
    __asm__("mov %%gs:%c1, %0" : "=r"(area) : "i"(offsetof(struct thread_area, self)));
    area->counters[site >> 1].modelling += transfers;
}

/* Called by a copy with the address in %rcx and the site on the stack. Preserves flags and all registers but %rcx. */
__asm__(".pushsection .text\n"
        ".globl sampled_access_entry\n"
        ".hidden sampled_access_entry\n"
        "sampled_access_entry:\n"
        "    pushfq\n"
        "    .irp register, rax, rdx, rsi, rdi, r8, r9, r10, r11, rbp\n"
        "    push %\\register\n"
        "    .endr\n"
        "    mov %rsp, %rbp\n"
        "    mov %rcx, %rdi\n"
        "    mov 88(%rsp), %rsi\n"
        "    and $-16, %rsp\n"
        "    call model_sampled_access\n"
        "    mov %rbp, %rsp\n"
        "    .irp register, rbp, r11, r10, r9, r8, rdi, rsi, rdx, rax\n"
        "    pop %\\register\n"
        "    .endr\n"
        "    popfq\n"
        "    ret $8\n"
        ".popsection\n");
