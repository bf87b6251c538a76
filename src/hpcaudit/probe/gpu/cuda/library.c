/* Finds the program's or the site's CUPTI. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/diagnostics.h"
#include "gpu/cuda/cupti.h"
#include "loader/modules.h"
#include "loader/resolve.h"

struct cupti cupti;

/* CUPTI major versions in order of preference, terminated by 0. */
static int compatible_majors[3];
static char reason[512];

#define REPORT_FAILURE(...) (snprintf(reason, sizeof reason, "GPU work was not measured: " __VA_ARGS__), SET_DIAGNOSTIC(gpu, reason), false)

static const struct module *find_loaded_module(const char *prefix) {
    for (const struct module *module = modules + 1; module <= modules + get_module_count(); module++)
        if (module->is_loaded && starts_with(get_basename(module->path), prefix)) return module;
    return NULL;
}

void *find_driver_function(const char *name) {
    const struct module *driver = find_loaded_module("libcuda.so");
    return driver ? resolve_near(name, driver->start) : NULL;
}

/* A shared runtime shows the program's version. A static one does not, but CUPTI must not be newer than the driver. */
static void select_compatible_majors(void) {
    int driver_version = 0, (*get_version)(int *) = find_driver_function("cuDriverGetVersion");
    if (get_version) get_version(&driver_version);
    bool may_be_13 = driver_version >= 13000, is_12 = find_loaded_module("libcudart.so.12");
    compatible_majors[0] = may_be_13 && !is_12 ? 13 : 12;
    compatible_majors[1] = may_be_13 && !is_12 && !find_loaded_module("libcudart.so.13") ? 12 : 0;
}

static void *open_library(const char *path) {
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library) dlerror();
    return library;
}

/* Searches each of `directories`, which are appended to the first `root_bytes` of `root`. */
static void *open_under(const char *root, int root_bytes, const char *const *directories) {
    void *library = NULL;
    for (; *directories && !library; directories++) {
        for (const int *major = compatible_majors; *major && !library; major++) {
            char path[4200];
            snprintf(path, sizeof path, "%.*s%slibcupti.so.%d", root_bytes, root, *directories, *major);
            library = open_library(path);
        }
    }
    return library;
}

static void *open_in_wheels(const struct module *module) {
    const char *packages = strstr(module->path, "-packages/");
    static const char *const DIRECTORIES[] = {"-packages/nvidia/cu13/lib/", "-packages/nvidia/cuda_cupti/lib/", NULL};
    return packages ? open_under(module->path, packages - module->path, DIRECTORIES) : NULL;
}

static void *open_in_toolkit(const char *root) {
    static const char *const DIRECTORIES[] = {"/extras/CUPTI/lib64/", "/lib64/", "/lib/", NULL};
    return root && *root == '/' ? open_under(root, strlen(root), DIRECTORIES) : NULL;
}

static void *search_for_cupti(void) {
    const struct module *loaded_cupti = find_loaded_module("libcupti.so"), *runtime = find_loaded_module("libcudart.so");
    if (loaded_cupti) return open_library(loaded_cupti->path);
    select_compatible_majors();
    void *library = NULL;
    /* A Python program may later import a package that needs its environment's CUPTI, and the loader would reuse this one. */
    for (uint32_t number = get_module_count(); number && !library; number--)
        if (!is_probe_address(modules[number].start)) library = open_in_wheels(&modules[number]);
    static const char *const NEAR_RUNTIME[] = {"", "../extras/CUPTI/lib64/", "../../../extras/CUPTI/lib64/", NULL};
    if (!library && runtime) library = open_under(runtime->path, get_basename(runtime->path) - runtime->path, NEAR_RUNTIME);
    static const char *const VARIABLES[] = {"CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CUDATOOLKIT_HOME", "CONDA_PREFIX"};
    for (size_t i = 0; i < ARRAY_LENGTH(VARIABLES) && !library; i++) library = open_in_toolkit(getenv(VARIABLES[i]));
    if (!library) library = open_under("", 0, (const char *const[]){"", NULL});
    if (!library) library = open_in_toolkit("/usr/local/cuda");
    const struct module *probe = find_module((uintptr_t)search_for_cupti);
    return library || !probe ? library : open_in_wheels(probe);
}

void report_cupti_error(int result) {
    const char *name = NULL;
    if (cupti.GetResultString(result, &name) || !name) name = "an unknown error";
    if (result == RESULT_MULTIPLE_SUBSCRIBERS) (void)REPORT_FAILURE("another profiler or a debugger is using CUPTI");
    else if (result == RESULT_NOT_INITIALIZED) (void)REPORT_FAILURE("CUPTI could not start; it may be newer than the driver");
    else (void)REPORT_FAILURE("CUPTI failed with %.100s", name);
}

bool load_cupti(void) {
    modules_refresh();
    const char *configured_path = getenv("HPCAUDIT_CUPTI");
    bool is_configured = configured_path && *configured_path;
    void *library = is_configured ? open_library(configured_path) : search_for_cupti();
    if (!library && is_configured) return REPORT_FAILURE("HPCAUDIT_CUPTI names %.300s, which could not be loaded", configured_path);
    if (!library)
        return REPORT_FAILURE("libcupti.so.%d was not found; load the CUDA toolkit's module, or set HPCAUDIT_CUPTI to the file",
                       compatible_majors[0]);
    modules_refresh(); /* so that the threads which CUPTI starts are recognised as not the program's */
#define X(name, parameters) \
    if (!(cupti.name = dlsym(library, "cupti" #name))) return dlerror(), REPORT_FAILURE("this CUPTI lacks cupti" #name);
    CUPTI_FUNCTIONS(X)
#undef X
    int result = cupti.GetVersion(&cupti.version);
    if (result != RESULT_SUCCESS) return report_cupti_error(result), false;
    bool is_supported = (cupti.version >= VERSION_12_0 && cupti.version < VERSION_AFTER_12) ||
                    (cupti.version >= VERSION_13_0 && cupti.version < VERSION_AFTER_13);
    return is_supported || REPORT_FAILURE("CUPTI's version is %u, and only those of CUDA 12 and 13 are supported", cupti.version);
}
