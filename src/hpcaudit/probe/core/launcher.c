#include "core/launcher.h"

#include <link.h>
#include <string.h>

#include "core/launch_identity.h"
#include "core/process.h"
#include "core/source.h"
#include "output/chunk.h"

/* Names that only launchers and shells have. A suffix after a dot is ignored, as in mpiexec.hydra. */
static const char *const LAUNCHER_NAMES[] = {
    "mpirun", "mpiexec", "orterun", "orted", "prterun", "prted", "hydra_pmi_proxy", "hydra_bstrap_proxy", "mpirun_rsh",
    "mpispawn", "srun", "salloc", "sbatch", "slurmstepd", "jsrun", "aprun", "palsd", "hwloc-bind", "numactl", "taskset",
    "prlimit", "setarch", "valgrind", "apptainer", "ch-run", "podman", "docker", "enroot", "bwrap", "bash", "zsh",
    "tcsh", NULL,
};

/* Names that a user's program may have too. They count only in a directory of installed programs. */
static const char *const UTILITY_NAMES[] = {
    "prte", "prun", "jsm", "ssh", "rsh", "sh", "dash", "ksh", "csh", "env", "nice", "nohup", "stdbuf", "time",
    "timeout", "setsid", "xargs", "make", "unshare", "nsenter", "ip", "singularity", "shifter", "gdb", "strace", NULL,
};

static struct launch_identity identity;

static bool is_listed(const char *name, size_t length, const char *const *names) {
    for (; *names; names++)
        if (**names == *name && strncmp(*names, name, length) == 0 && !(*names)[length]) return true;
    return false;
}

static int has_name_prefix(struct dl_phdr_info *object, size_t size UNUSED, void *prefix) {
    return starts_with(get_basename(object->dlpi_name), prefix);
}

static bool is_library_loaded(const char *name_prefix) { return dl_iterate_phdr(has_name_prefix, (void *)name_prefix); }

bool is_launcher(const char *executable_path) {
    const char *name = get_basename(executable_path);
    if (is_listed(name, strcspn(name, "."), LAUNCHER_NAMES)) return true;
    /* flux, flux-broker, flux-shell and the other commands of the Flux resource manager. */
    if (strcmp(name, "flux") == 0 || starts_with(name, "flux-")) return is_library_loaded("libflux-core.");
    /* Its Python commands. The kernel stores the first argument directly after the program's name. */
    if (starts_with(name, "python"))
        return strstr(strchr(program_invocation_name, 0) + 1, "/flux/cmd/py-runner.py") != NULL;
    if (strcmp(name, "starter") == 0 || strcmp(name, "starter-suid") == 0)
        return strstr(executable_path, "/apptainer/bin/") || strstr(executable_path, "/singularity/bin/") ||
               strstr(executable_path, "/singularity-ce/bin/");
    return is_listed(name, strlen(name), UTILITY_NAMES) &&
           (strstr(executable_path, "/bin/") || strstr(executable_path, "/sbin/")) &&
           !is_library_loaded("libmpi") && !is_library_loaded("libgfortran");
}

void read_launcher_environment(void) {
    read_launch_identity(&identity);
    process.launcher_rank = identity.rank;
    process.launcher_size = identity.size;
}

static void put_launches(struct table_writer *out) {
    if (!identity.launch_count) return;
    table_begin(out, "launches depth is_spawned task $launcher $id");
    for (size_t depth = 0; depth < identity.launch_count; depth++) {
        PUT_NUMBERS(out, depth, identity.is_spawned, identity.task_hash);
        put_text(out, identity.launches[depth].launcher);
        put_text(out, identity.launches[depth].id);
    }
    table_end(out);
}

REGISTER_SOURCE(.write = put_launches, .write_priority = WRITE_FIRST);
