/* Two ranks exchange small messages. Usage: trace_calls CALLS [LIBMPI]

   With LIBMPI, blocks of intercepted calls alternate with blocks that call that library directly, and rank 0
   prints the overhead per call in nanoseconds. The CPU time of other threads, such as a tracer's writer, is added. */
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { BLOCK_STEPS = 20000, STEP_CALLS = 3 };

struct functions {
    __typeof__(MPI_Irecv) *receive;
    __typeof__(MPI_Isend) *send;
    __typeof__(MPI_Waitall) *wait;
};

static double read_ns(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static double read_other_threads_ns(void) { return read_ns(CLOCK_PROCESS_CPUTIME_ID) - read_ns(CLOCK_THREAD_CPUTIME_ID); }

__attribute__((noipa)) static double time_block(struct functions mpi, int peer) {
    double out[8] = {0}, in[8], start_ns = read_ns(CLOCK_THREAD_CPUTIME_ID);
    for (int step = 0; step < BLOCK_STEPS; step++) {
        MPI_Request requests[2];
        mpi.receive(in, 8, MPI_DOUBLE, peer, step % 4, MPI_COMM_WORLD, &requests[0]);
        mpi.send(out, 1 + step % 3, MPI_DOUBLE, peer, step % 4, MPI_COMM_WORLD, &requests[1]);
        mpi.wait(2, requests, MPI_STATUSES_IGNORE);
    }
    return read_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns;
}

static int compare_doubles(const void *a, const void *b) { return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b); }

int main(int argc, char **argv) {
    int rank, blocks = (atol(argv[1]) / 2 + BLOCK_STEPS * STEP_CALLS - 1) / (BLOCK_STEPS * STEP_CALLS);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    void *library = argc > 2 ? dlopen(argv[2], RTLD_NOW) : NULL;
    struct functions direct = {dlsym(library, "PMPI_Irecv"), dlsym(library, "PMPI_Isend"), dlsym(library, "PMPI_Waitall")};
    double *extra_ns = calloc(blocks, sizeof *extra_ns), others_ns = -read_other_threads_ns();
    for (int block = 0; block < blocks; block++) {
        extra_ns[block] = time_block((struct functions){MPI_Irecv, MPI_Isend, MPI_Waitall}, 1 - rank);
        if (library) extra_ns[block] -= time_block(direct, 1 - rank);
    }
    others_ns += read_other_threads_ns();
    qsort(extra_ns, blocks, sizeof *extra_ns, compare_doubles);
    if (library && rank == 0) printf("%.1f\n", (extra_ns[blocks / 2] + others_ns / blocks) / (BLOCK_STEPS * STEP_CALLS));
    MPI_Finalize();
}
