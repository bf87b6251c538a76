/* Marks regions of a C or C++ program for hpcaudit. Without the probe, these calls do nothing.

       hpcaudit_start("solver");
       ...
       hpcaudit_work(flops, bytes);    (optional: adds to what `hpcaudit roofline` shows for the region)
       hpcaudit_stop("solver");

   There is no library to link, except -ldl with glibc before 2.34. You may copy this file into your project. */
#ifndef HPCAUDIT_H
#define HPCAUDIT_H

#include <dlfcn.h>
#include <string.h>

typedef void (*hpcaudit_function)(const char *name, size_t length);

static inline void hpcaudit_no_op(const char *name, size_t length) {
    (void)name;
    (void)length;
}

/* Not a weak reference, which the linker would resolve to null in a program that is not position-independent. */
static inline hpcaudit_function hpcaudit_resolve_symbol(hpcaudit_function *cached, const char *symbol) {
    hpcaudit_function function = __atomic_load_n(cached, __ATOMIC_RELAXED);
    if (!function) {
        void *address = dlsym(NULL /* RTLD_DEFAULT */, symbol);
        function = hpcaudit_no_op;
        if (address)
            memcpy(&function, &address, sizeof function);
        else
            dlerror();
        __atomic_store_n(cached, function, __ATOMIC_RELAXED);
    }
    return function;
}

static inline void hpcaudit_start(const char *name) {
    static hpcaudit_function start;
    hpcaudit_resolve_symbol(&start, "hpcaudit_probe_start")(name, strlen(name));
}

static inline void hpcaudit_stop(const char *name) {
    static hpcaudit_function stop;
    hpcaudit_resolve_symbol(&stop, "hpcaudit_probe_stop")(name, strlen(name));
}

static inline void hpcaudit_work(double flops, double bytes) {
    static hpcaudit_function cached;
    hpcaudit_function work = hpcaudit_resolve_symbol(&cached, "hpcaudit_probe_work");
    if (work != hpcaudit_no_op) ((void (*)(double, double))(void (*)(void))work)(flops, bytes);
}

#endif
