/* A Kokkos tool (see Kokkos_Profiling_C_Interface.h): kernels, regions and sections become regions. */
#include <string.h>
#include <unistd.h>

#include "core/process.h"
#include "loader/modules.h"
#include "regions/regions.h"

#define KOKKOS_KERNEL(kind)                                                                                     \
    EXPORT void kokkosp_begin_##kind(const char *name, uint32_t device UNUSED, uint64_t *id) { \
        *id = region_start(name, strlen(name));                                                                 \
    }                                                                                                           \
    EXPORT void kokkosp_end_##kind(uint64_t id) { region_stop(id); }
KOKKOS_KERNEL(parallel_for)
KOKKOS_KERNEL(parallel_reduce)
KOKKOS_KERNEL(parallel_scan)

EXPORT void kokkosp_push_profile_region(const char *name) { region_start(name, strlen(name)); }
EXPORT void kokkosp_pop_profile_region(void) { region_stop(INNERMOST_REGION); }

EXPORT void kokkosp_create_profile_section(const char *name, uint32_t *id) {
    *id = process.is_recorded ? intern_name(&region_names, hash_name(name, strlen(name)), name, strlen(name)) : 0;
}

static const char *get_section_name(uint32_t id) {
    return id && id <= interner_get_count(&region_names) ? interner_get_name(&region_names, id) : "(other sections)";
}

EXPORT void kokkosp_start_profile_section(uint32_t id) { kokkosp_push_profile_region(get_section_name(id)); }

EXPORT void kokkosp_stop_profile_section(uint32_t id) {
    region_stop(hash_name(get_section_name(id), strlen(get_section_name(id))));
}

/* Otherwise Kokkos would wait for the device around every kernel. The setting is the structure's first member. */
EXPORT void kokkosp_request_tool_settings(uint32_t count UNUSED, bool *requires_global_fencing) {
    *requires_global_fencing = false;
}

static const char NEW_VARIABLE[] = "KOKKOS_TOOLS_LIBS", OLD_VARIABLE[] = "KOKKOS_PROFILE_LIBRARY";

/* Not the C library's getenv: allocators call this before dlsym may be used. */
static char *find_variable(const char *name) {
    size_t length = strlen(name);
    for (char **entry = environ; length && entry && *entry; entry++)
        if (**entry == *name && strncmp(*entry, name, length) == 0 && (*entry)[length] == '=')
            return *entry + length + 1;
    return NULL;
}

static int has_new_variable_name(struct dl_phdr_info *object, size_t size UNUSED, void *code) {
    struct address_range range = get_address_range(object);
    if ((uintptr_t)code < range.start || (uintptr_t)code >= range.end) return false;
    for (const ElfW(Phdr) *segment = object->dlpi_phdr; segment < object->dlpi_phdr + object->dlpi_phnum; segment++) {
        bool is_read_only = segment->p_type == PT_LOAD && (segment->p_flags & (PF_R | PF_W)) == PF_R;
        const void *start = (const void *)(object->dlpi_addr + segment->p_vaddr);
        if (is_read_only && memmem(start, segment->p_filesz, NEW_VARIABLE, strlen(NEW_VARIABLE))) return true;
    }
    return false;
}

/* Kokkos reads its tool's path from one of two variables. Before 3.7 it reads only the old one; later versions warn
   about that one, and abort if the two differ. So neither is set, and this returns the one that the caller expects. */
EXPORT char *getenv(const char *name) {
    char *value = find_variable(name);
    if (likely(value || name[0] != 'K' || !process.is_recorded) || find_variable(OLD_VARIABLE)) return value;
    bool is_old_variable = strcmp(name, OLD_VARIABLE) == 0;
    if (!is_old_variable && strcmp(name, NEW_VARIABLE) != 0) return NULL;
    if (is_old_variable && dl_iterate_phdr(has_new_variable_name, (void *)CALLER)) return NULL;
    return (char *)find_module((uintptr_t)find_variable)->path;
}
