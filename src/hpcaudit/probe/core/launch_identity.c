#include "core/launch_identity.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_ANCESTORS = 32 };

struct launcher {
    const char *name;
    const char *marker_variable; /* set in every process that this launcher starts */
    const char *rank_variable, *size_variable, *id_variables[2];
    const char *daemons[7]; /* prefixes of the names of the processes that fork its ranks; ends with NULL */
};

/* Where the process tree does not tell which launcher is the innermost, it is the first whose variables are set. */
static const struct launcher LAUNCHERS[] = {
    {"torchrun", "TORCHELASTIC_RUN_ID", "RANK", "WORLD_SIZE", {"TORCHELASTIC_RUN_ID", "MASTER_PORT"}, {NULL}},
    {"openmpi", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
     {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"}, {"orte", "prte", "mpirun", "mpiexec", "oshrun"}},
    /* Only Intel's Hydra has an ID in the environment. `-pmi-port` replaces PMI_RANK and PMI_SIZE with PMI_ID. */
    {"hydra", "MPI_LOCALRANKID", "PMI_RANK", "PMI_SIZE", {"I_MPI_HYDRA_UUID"}, {"hydra_pmi_proxy"}},
    {"hydra", "MPI_LOCALRANKID", "PMI_ID", "PMI_SIZE", {"I_MPI_HYDRA_UUID"}, {"hydra_pmi_proxy"}},
    {"jsrun", "JSM_NAMESPACE_SIZE", "JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE", {"PMIX_NAMESPACE"}, {"jsm"}},
    {"flux", "FLUX_JOB_ID", "FLUX_TASK_RANK", "FLUX_JOB_SIZE", {"FLUX_JOB_ID", "FLUX_JOB_ID_PATH"}, {"flux-shell"}},
    /* PALS sets no size variable with PMIx. */
    {"pals", "PALS_APID", "PALS_RANKID", "PMI_SIZE", {"PALS_APID"}, {"palsd"}},
    /* A batch script has SLURM_PROCID too, but is not a step. */
    {"slurm", "SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", {"SLURM_JOB_ID", "SLURM_STEP_ID"},
     {"slurmstepd"}},
};

/* For launchers that are not listed above, which also set these variables. */
static const struct launcher GENERIC_LAUNCHERS[] = {
    {"pmi", "PMI_SIZE", "PMI_RANK", "PMI_SIZE", {"PMI_JOBID", "PMI_KVSNAME"}, {NULL}},
    {"pmix", "PMIX_NAMESPACE", "PMIX_RANK", "PMIX_SIZE", {"PMIX_NAMESPACE"}, {NULL}},
};

static const char *get_variable(const char *name) {
    const char *value = name ? getenv(name) : NULL;
    return value ? value : "";
}

/* Returns -1 unless the variable is a non-negative 32-bit integer. */
static long get_count_variable(const char *name) {
    const char *text = get_variable(name);
    char *end;
    long count = strtol(text, &end, 10);
    return *text && !*end && count >= 0 && count <= INT32_MAX ? count : -1;
}

static size_t find_active_launchers(const struct launcher *launchers, size_t count, const struct launcher **active) {
    size_t active_count = 0;
    for (const struct launcher *launcher = launchers; launcher < launchers + count; launcher++)
        if (*get_variable(launcher->marker_variable) && get_count_variable(launcher->rank_variable) >= 0)
            active[active_count++] = launcher;
    return active_count;
}

struct daemon {
    size_t launcher_index;
    pid_t pid;      /* 0 if no ancestor is a daemon, as inside a PID namespace */
    pid_t task_pid; /* its child: this process or an ancestor */
};

static struct daemon find_nearest_daemon(const struct launcher **launchers, size_t launcher_count) {
    pid_t child = getpid(), ancestor = getppid();
    for (int depth = 0; depth < MAX_ANCESTORS && ancestor > 0; depth++) {
        char path[32], status[128]; /* "PID (NAME) STATE PARENT_PID ..." */
        snprintf(path, sizeof path, "/proc/%d/stat", ancestor);
        read_file(path, status, sizeof status);
        const char *name = strchr(status, '('), *name_end = strrchr(status, ')');
        if (!name || !name_end) break;
        for (size_t index = 0; index < launcher_count; index++)
            if (starts_with_any(name + 1, launchers[index]->daemons)) return (struct daemon){index, ancestor, child};
        child = ancestor;
        ancestor = atoi(name_end + strlen(") S "));
    }
    return (struct daemon){0};
}

/* Every proxy of one MPICH `mpiexec` gets `--control-port HOST:PORT`, the socket on which that `mpiexec` listens. */
static void read_hydra_control_port(pid_t proxy_pid, char id[LAUNCH_ID_BYTES]) {
    char path[32], arguments[1024];
    snprintf(path, sizeof path, "/proc/%d/cmdline", proxy_pid);
    const char *end = arguments + read_file(path, arguments, sizeof arguments);
    for (const char *argument = arguments, *next; (next = argument + strlen(argument) + 1) < end; argument = next)
        if (strcmp(argument, "--control-port") == 0) snprintf(id, LAUNCH_ID_BYTES, "%s", next);
}

static void read_launch(const struct launcher *launcher, struct launch *launch) {
    const char *first = get_variable(launcher->id_variables[0]), *second = get_variable(launcher->id_variables[1]);
    if (strcmp(first, second) == 0) second = "";
    launch->launcher = launcher->name;
    snprintf(launch->id, sizeof launch->id, "%.100s%s%.50s", first, *first && *second ? "." : "", second);
}

static uint64_t hash_string(const char *text) {
    uint64_t hash = 0;
    while (*text) hash = hash_integer(hash + (uint8_t)*text++);
    return hash;
}

void read_launch_identity(struct launch_identity *identity) {
    *identity = (struct launch_identity){.rank = -1, .size = -1};
    const struct launcher *active[ARRAY_LENGTH(LAUNCHERS)];
    size_t count = find_active_launchers(LAUNCHERS, ARRAY_LENGTH(LAUNCHERS), active);
    if (!count) count = MIN(find_active_launchers(GENERIC_LAUNCHERS, ARRAY_LENGTH(GENERIC_LAUNCHERS), active), 1);
    if (!count) return;

    /* A rank inherits the variables of every enclosing launcher. torchrun has no daemon, and starts no launcher. */
    bool is_torchrun = strcmp(active[0]->name, "torchrun") == 0;
    bool needs_daemon = count > 1 || strcmp(active[0]->name, "hydra") == 0;
    struct daemon daemon = needs_daemon ? find_nearest_daemon(active, count) : (struct daemon){0};
    const struct launcher *forking = active[daemon.launcher_index], *innermost = is_torchrun ? active[0] : forking;
    active[is_torchrun ? 0 : daemon.launcher_index] = active[0];
    active[0] = innermost;

    identity->rank = get_count_variable(innermost->rank_variable);
    identity->size = get_count_variable(innermost->size_variable);
    identity->is_spawned = get_count_variable("PMI_SPAWNED") > 0 || *get_variable("OMPI_PARENT_PORT");
    identity->launch_count = MIN(count, MAX_NESTED_LAUNCHES);
    for (size_t index = 0; index < identity->launch_count; index++) {
        read_launch(active[index], &identity->launches[index]);
        if (active[index] != forking || !daemon.pid || strcmp(forking->name, "hydra") != 0) continue;
        read_hydra_control_port(daemon.pid, identity->launches[index].id);
        identity->task_hash = daemon.task_pid;
    }
    /* Its default run ID and port are constants, but it gives each worker a file in a new temporary directory. */
    if (is_torchrun) identity->task_hash = hash_string(get_variable("TORCHELASTIC_ERROR_FILE"));
}
