#include "python/interpreter.h"

#include <string.h>

#include "core/diagnostics.h"
#include "core/source.h"
#include "core/syscall.h"
#include "loader/symbols.h"
#include "python/frame_table.h"
#include "sampling/elf_symbols.h"

enum { FIRST_WITH_THREAD_LOCAL_STATE = 15, MAX_LIST_STEPS = 2048 };

struct python_interpreter python;

bool is_python_interpreter_path(const char *path) {
    static const char *const PREFIXES[] = {"python3", "libpython3", "platform-python", NULL};
    return starts_with_any(get_basename(path), PREFIXES) || strcmp(get_basename(path), "python") == 0;
}

bool is_python_library_path(const char *path) {
    static const char *const DIRECTORIES[] = {
        "/site-packages/", "/dist-packages/", "/lib/python3", "/lib64/python3", "/mpi4py/MPI.",
    };
    static const char *const GENERATED_FILES[] = {"<frozen ", "<__array_function__", NULL};
    for (size_t i = 0; i < ARRAY_LENGTH(DIRECTORIES); i++)
        if (strstr(path, DIRECTORIES[i])) return true;
    return starts_with_any(path, GENERATED_FILES);
}

typedef uintptr_t symbol_finder(const struct module *module, const char *name);

/* `Py_Version` exists from 3.11 on. Earlier versions are told apart by the functions that they added. */
static uint32_t find_minor_version(const struct module *module, symbol_finder *find_symbol) {
    const unsigned long *version_hex = (const void *)find_symbol(module, "Py_Version");
    if (version_hex) return *version_hex >> 24 == 3 ? *version_hex >> 16 & 0xff : 0;
    return find_symbol(module, "Py_NewRef") ? 10 : find_symbol(module, "PyCMethod_New") ? 9 : 0;
}

static void attach_interpreter(const struct module *module, symbol_finder *find_symbol) {
    if (!(python.eval_function = find_symbol(module, "_PyEval_EvalFrameDefault"))) return;
    python.module = find_module(python.eval_function);
    python.runtime = find_symbol(module, "_PyRuntime");
    python.code_type = find_symbol(module, "PyCode_Type");
    python.string_type = find_symbol(module, "PyUnicode_Type");
    python.is_initialized = (void *)find_symbol(module, "Py_IsInitialized");
    python.get_thread_state = (void *)find_symbol(module, "PyGILState_GetThisThreadState");
    uint8_t first_byte;
    if (!python.module || !python.is_initialized || !python.get_thread_state ||
        !load_python_layout(&python.layout, find_minor_version(module, find_symbol), python.runtime))
        SET_DIAGNOSTIC(python, "Python is not a release of CPython 3.9 to 3.15, so its stacks have native frames only");
    else if (!copy_memory(&first_byte, python.code_type, sizeof first_byte))
        SET_DIAGNOSTIC(python, "the system forbids process_vm_readv, so Python's stacks have native frames only");
    else
        STORE(python.is_supported, start_frame_table());
}

static uintptr_t find_global_symbol(const struct module *module UNUSED, const char *name) {
    return (uintptr_t)find_first_symbol(name);
}

static uintptr_t find_exported_symbol(const struct module *module, const char *name) {
    return find_file_symbol(module, SHT_DYNSYM, name, 0);
}

static bool attach_linked_interpreter(void) {
    attach_interpreter(NULL, find_global_symbol);
    return true;
}

/* For programs that load libpython with dlopen. */
static void attach_loaded_interpreter(const char *path UNUSED, bool precedes_summary) {
    static uint32_t checked_module_count;
    while (!precedes_summary && !python.eval_function && checked_module_count < get_module_count()) {
        const struct module *module = &modules[++checked_module_count];
        if (!LOAD(module->is_loaded) || !is_python_interpreter_path(module->path)) continue;
        attach_interpreter(module, find_exported_symbol);
        FETCH_ADD(unload_count, 1); /* invalidates the unwinders' caches, which lack this module's origin */
    }
}

REGISTER_SOURCE(.init = attach_linked_interpreter, .poll = attach_loaded_interpreter);

static bool is_running_on_thread(struct memory_reader *reader, uintptr_t state, uintptr_t thread_id) {
    return read_pointer(reader, state + python.layout.thread_id) == thread_id &&
           read_pointer(reader, state + python.layout.thread_frame);
}

uintptr_t find_thread_state(struct memory_reader *reader, uintptr_t previous_state) {
    const struct python_layout *layout = &python.layout;
    if (layout->minor_version < FIRST_WITH_THREAD_LOCAL_STATE) return (uintptr_t)python.get_thread_state();

    /* From 3.15 on that function goes through __tls_get_addr, which may call malloc. The lists are searched instead. */
    uintptr_t thread_id = raw_syscall(SYS_gettid);
    if (previous_state && is_running_on_thread(reader, previous_state, thread_id)) return previous_state;
    reset_memory_reader(reader, false);
    int step_count = 0;
    for (uintptr_t interpreter = read_pointer(reader, python.runtime + layout->runtime_interpreters);
         interpreter && step_count++ < MAX_LIST_STEPS;
         interpreter = read_pointer(reader, interpreter + layout->interpreter_next)) {
        for (uintptr_t state = read_pointer(reader, interpreter + layout->interpreter_threads);
             state && step_count++ < MAX_LIST_STEPS; state = read_pointer(reader, state + layout->thread_next))
            if (is_running_on_thread(reader, state, thread_id)) return state;
    }
    return 0;
}

bool is_collecting_garbage(struct memory_reader *reader, uintptr_t thread_state) {
    uintptr_t interpreter = read_pointer(reader, thread_state + python.layout.thread_interpreter);
    return READ_VALUE(reader, int, interpreter + python.layout.interpreter_gc + python.layout.gc_collecting) == 1;
}
