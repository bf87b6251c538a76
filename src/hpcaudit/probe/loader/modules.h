/* The executable and its libraries. The list only grows, and is read without a lock. */
#pragma once
#include <link.h>

#include "core/base.h"

enum module_kind {
    MODULE_PLAIN,
    MODULE_MIDDLEWARE, /* makes calls on the program's behalf, such as Fortran's runtime and HDF5 */
    MODULE_PYTHON,     /* the interpreter or an extension module, which makes calls for a line of Python */
};

struct module {
    uintptr_t start, end; /* of all its segments */
    uintptr_t bias;
    uintptr_t unwind_index; /* the address of .eh_frame_hdr, or 0 */
    const char *path;
    char build_id[41];
    uint64_t name_hash;
    enum module_kind kind;
    bool is_mpi, is_gpu_runtime, is_go;
    bool is_permanent; /* loaded with the program, so its memory stays readable */
    bool is_loaded;
    uint32_t last_seen_scan;
};

/* Indexed from 1, which is the executable. */
extern struct module modules[];
/* Changes whenever an address may have come to belong to another module. */
extern uint32_t unload_count;

void modules_start(void);
uint32_t get_module_count(void);
/* Not for signal handlers or the writer thread. Does nothing while another thread is scanning. */
void modules_refresh(void);
/* For the writer thread: adds newly loaded libraries without the loader's lock. Returns whether there were any. */
bool modules_add_new(void);
/* Held across fork, so that the child never inherits the loader's lock from a scan of ours. */
void modules_lock(void);
void modules_unlock(void);

const struct module *find_module(uintptr_t address);
/* As `find_module`, but scans for newly loaded libraries if the address is unknown. */
const struct module *find_or_scan_module(uintptr_t address);

struct address_range {
    uintptr_t start, end;
};
struct address_range get_address_range(const struct dl_phdr_info *object);
struct address_range get_probe_range(void);
bool is_probe_address(uintptr_t address);

/* A code address stays valid after its library is unloaded: it is the module's index and the address in its file.
   With module 0, the address is the raw one. */
enum { MODULE_OFFSET_BITS = 48 };
#define MODULE_OFFSET_MASK ((UINT64_C(1) << MODULE_OFFSET_BITS) - 1)
/* Not a library: the offset is the index of a line of Python. */
#define PYTHON_MODULE UINT64_C(0x7fff)

INLINE uint64_t encode_code_address(const struct module *module, uintptr_t address) {
    if (module) return (uint64_t)(module - modules) << MODULE_OFFSET_BITS | (address - module->bias);
    return address >> MODULE_OFFSET_BITS == PYTHON_MODULE ? address : address & MODULE_OFFSET_MASK;
}
