/* The MPI life cycle, the process's rank in MPI_COMM_WORLD, and its traffic to each other rank. */
#pragma once
#include "output/chunk.h"

enum mpi_state { MPI_UNUSED, MPI_IN_SESSION, MPI_INITIALIZED, MPI_FINALIZED };

extern struct world {
    int rank, size;
    bool is_threaded; /* several threads may be in MPI at once */
    bool uses_world_model; /* MPI_Init has returned; see also sessions.h */
    struct peer {
        uint64_t messages, sent_bytes;
    } *peers;
} world;

enum { NO_PEER = -1 };

void set_world_rank(int rank, int size);
void open_mpi_window(void);

void mpi_before_init(uintptr_t caller);
void mpi_after_init(void);
void mpi_before_finalize(void);
void mpi_after_finalize(void);
void mpi_before_abort(uintptr_t caller);
void mpi_control_profiling(int level);

/* An atomic addition costs as much as reading the clock, so it is used only with MPI_THREAD_MULTIPLE. */
INLINE void add_shared(uint64_t *total, uint64_t amount) {
    if (unlikely(world.is_threaded))
        FETCH_ADD(*total, amount);
    else
        *total += amount;
}
