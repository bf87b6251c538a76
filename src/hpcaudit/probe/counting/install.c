/* Maps each copy near its module and patches jumps to it into the original. This runs before the module's
 * constructors, so no thread executes the code that is patched. */
#include <link.h>
#include <string.h>
#include <sys/mman.h>

#include "counting.h"

#define PAGE_BYTES ((uintptr_t)4096)
#define SEARCH_STEP_BYTES ((intptr_t)1 << 18)
#define MAX_JUMP_BYTES ((intptr_t)1 << 30)
#define JUMP_OPCODE 0xe9
#define JUMP_BYTES 5

struct function_layout {
    const struct patch *patches;
    const uint32_t *fixups;
    const uint8_t *original, *copy;
    const struct planned_function *next;
};

static struct function_layout get_function_layout(const struct planned_function *function) {
    struct function_layout layout = {.patches = (const struct patch *)(function + 1)};
    layout.fixups = (const uint32_t *)(layout.patches + function->patch_count);
    layout.original = (const uint8_t *)(layout.fixups + function->fixup_count);
    layout.copy = layout.original + function->original_size;
    layout.next = (const struct planned_function *)(((uintptr_t)layout.copy + function->copy_size + 7) & ~(uintptr_t)7);
    return layout;
}

static bool contains_function(const struct dl_phdr_info *module, const struct planned_function *function) {
    for (int index = 0; index < module->dlpi_phnum; index++) {
        const ElfW(Phdr) *segment = &module->dlpi_phdr[index];
        if (segment->p_type == PT_LOAD && segment->p_flags == (PF_R | PF_X) && segment->p_vaddr <= function->address &&
            function->address + function->original_size <= segment->p_vaddr + segment->p_filesz)
            return true;
    }
    return false;
}

static uint8_t *map_within_jump_range(intptr_t hint, intptr_t code, size_t size) {
    uint8_t *copy = mmap((void *)hint, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (copy == MAP_FAILED)
        return NULL;
    intptr_t displacement = (intptr_t)copy - code;
    if (-MAX_JUMP_BYTES <= displacement && displacement <= MAX_JUMP_BYTES)
        return copy;
    munmap(copy, size);
    return NULL;
}

/* Prefers addresses below `code`, since the heap grows above an executable; otherwise the farthest above it. */
static uint8_t *map_near_code(intptr_t code, size_t size) {
    uint8_t *copy = NULL;
    intptr_t page = code & -(intptr_t)PAGE_BYTES;
    for (intptr_t offset = SEARCH_STEP_BYTES; !copy && offset < MAX_JUMP_BYTES && offset < page;
         offset += SEARCH_STEP_BYTES)
        copy = map_within_jump_range(page - offset, code, size);
    for (intptr_t offset = MAX_JUMP_BYTES; !copy && offset > 0; offset -= SEARCH_STEP_BYTES)
        copy = map_within_jump_range(page + offset, code, size);
    return copy;
}

/* Python encoded each rel32 displacement for a copy at the original's address. Returns false on overflow. */
static bool apply_fixups(uint8_t *copy, const uint8_t *code, const uint32_t *fixups, uint32_t count) {
    for (uint32_t index = 0; index < count; index++) {
        int32_t displacement;
        memcpy(&displacement, copy + fixups[index], sizeof displacement);
        if (__builtin_add_overflow(displacement, (intptr_t)code - (intptr_t)copy, &displacement))
            return false;
        memcpy(copy + fixups[index], &displacement, sizeof displacement);
    }
    return true;
}

static bool install_function(uint8_t *code, const struct planned_function *function,
                             const struct function_layout *layout) {
    uint8_t *copy = map_near_code((intptr_t)code, function->copy_size);
    if (!copy)
        return false;
    memcpy(copy, layout->copy, function->copy_size);
    uint8_t *pages = (uint8_t *)((uintptr_t)code & ~(PAGE_BYTES - 1));
    size_t length = (size_t)(code - pages) + function->original_size;
    /* The pages stay executable: other functions on them may be running. */
    if (!apply_fixups(copy, code, layout->fixups, function->fixup_count) ||
        mprotect(copy, function->copy_size, PROT_READ | PROT_EXEC) != 0 ||
        mprotect(pages, length, PROT_READ | PROT_WRITE | PROT_EXEC) != 0) {
        munmap(copy, function->copy_size);
        return false;
    }
    for (uint32_t index = 0; index < function->patch_count; index++) {
        uint8_t *site = code + layout->patches[index].site;
        int32_t displacement = (int32_t)((intptr_t)copy + layout->patches[index].target - (intptr_t)site - JUMP_BYTES);
        site[0] = JUMP_OPCODE;
        memcpy(site + 1, &displacement, sizeof displacement);
    }
    mprotect(pages, length, PROT_READ | PROT_EXEC);
    return true;
}

/* Functions are matched by address and code bytes, which skips those that are already patched or were rebuilt. */
static int install_in_module(struct dl_phdr_info *module, size_t size, void *results) {
    (void)size;
    uint64_t *outcomes = results;
    const struct planned_function *function = (const struct planned_function *)(plan + 1);
    for (uint32_t index = 0; index < plan->function_count; index++) {
        struct function_layout layout = get_function_layout(function);
        uint8_t *code = (uint8_t *)(module->dlpi_addr + function->address);
        if (outcomes[index] != FUNCTION_REFUSED && contains_function(module, function) &&
            memcmp(code, layout.original, function->original_size) == 0)
            outcomes[index] = install_function(code, function, &layout) ? FUNCTION_INSTALLED : FUNCTION_REFUSED;
        function = layout.next;
    }
    return 0;
}

/* Returns whether this process contains any planned function. */
bool install_copies(uint64_t *outcomes) {
    dl_iterate_phdr(install_in_module, outcomes);
    for (uint32_t index = 0; index < plan->function_count; index++)
        if (outcomes[index] != FUNCTION_NOT_FOUND)
            return true;
    return false;
}
