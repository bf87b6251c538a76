/* Identifies the launch that a process belongs to, without communication. A launch is one `mpirun`, `srun` step,
   `flux run`, `torchrun` or MPI_Comm_spawn. */
#pragma once
#include "core/base.h"

enum { MAX_NESTED_LAUNCHES = 4, LAUNCH_ID_BYTES = 160 };

struct launch_identity {
    long rank, size; /* in the innermost launch; -1 where the launcher does not say */
    bool is_spawned;
    /* Shared by the descendants of one process that the launcher started. Set only where launches can reuse an ID. */
    uint64_t task_hash;
    /* The innermost launch, then those that enclose it, such as the `srun` step that started `torchrun`. */
    size_t launch_count;
    struct launch {
        const char *launcher;
        char id[LAUNCH_ID_BYTES]; /* equal in all ranks; empty if unknown */
    } launches[MAX_NESTED_LAUNCHES];
};

/* Reads the environment. Reads the ancestors' /proc entries only under Hydra, or under nested launchers. */
void read_launch_identity(struct launch_identity *identity);
