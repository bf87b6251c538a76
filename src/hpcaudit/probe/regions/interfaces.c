/* The entry points of hpcaudit.h, hpcaudit.f90 and hpcaudit.regions. */
#include "regions/regions.h"

EXPORT void hpcaudit_probe_start(const char *name, size_t length) { region_start(name, length); }

/* Without a name, stops the innermost region. */
EXPORT void hpcaudit_probe_stop(const char *name, size_t length) {
    region_stop(name ? hash_name(name, length) : INNERMOST_REGION);
}
