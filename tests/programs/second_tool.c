/* A second preloaded profiler, which uses the PMPI interface and wraps `write`. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

static int barrier_count;

int MPI_Barrier(MPI_Comm comm) { return barrier_count++, PMPI_Barrier(comm); }
int MPI_Finalize(void) { return printf("tool saw %d\n", barrier_count), PMPI_Finalize(); }

ssize_t write(int descriptor, const void *data, size_t count) {
    return ((__typeof__(write) *)dlsym(RTLD_NEXT, "write"))(descriptor, data, count);
}
