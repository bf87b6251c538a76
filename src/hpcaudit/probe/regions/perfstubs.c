#include "regions/perfstubs.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "core/source.h"
#include "loader/modules.h"
#include "loader/resolve.h"

bool serves_perfstubs;

/* Whether the object imports dlsym or dlopen. A process with no such object cannot have a PerfStubs client. */
static int imports_loader_function(struct dl_phdr_info *object, size_t size UNUSED, void *argument UNUSED) {
    static const char *const SYSTEM_LIBRARIES[] = {"libc.so", "libdl.so", "ld-", "libselinux.", "libhpcaudit", NULL};
    if (starts_with_any(get_basename(object->dlpi_name), SYSTEM_LIBRARIES)) return false;
    const char *names = NULL;
    size_t name_bytes = 0;
    for (const ElfW(Phdr) *segment = object->dlpi_phdr; segment < object->dlpi_phdr + object->dlpi_phnum; segment++) {
        if (segment->p_type != PT_DYNAMIC) continue;
        for (const ElfW(Dyn) *entry = (void *)(object->dlpi_addr + segment->p_vaddr); entry->d_tag; entry++) {
            if (entry->d_tag == DT_STRTAB) names = relocate_dynamic_address(object->dlpi_addr, entry->d_un.d_ptr);
            if (entry->d_tag == DT_STRSZ) name_bytes = entry->d_un.d_val;
        }
    }
    return names && (memmem(names, name_bytes, "dlsym", 6) || memmem(names, name_bytes, "dlopen", 7));
}

static bool load_perfstubs_tool(void) {
    if (!dl_iterate_phdr(imports_loader_function, NULL)) return true; /* dlopen would slow every short process */
    if (resolve_global("ps_tool_initialize")) return true; /* the program has TAU, APEX or another tool */
    const char *probe = find_module((uintptr_t)load_perfstubs_tool)->path;
    char path[4096];
    snprintf(path, sizeof path, "%.*slibhpcaudit_perfstubs.so", (int)(get_basename(probe) - probe), probe);
    serves_perfstubs = dlopen(path, RTLD_NOW | RTLD_GLOBAL) != NULL;
    if (!serves_perfstubs) dlerror();
    return true;
}

REGISTER_SOURCE(.init = load_perfstubs_tool);
