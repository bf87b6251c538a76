/* Prints the nanoseconds that a preloaded profiler adds to each kind of call. Blocks of intercepted calls alternate
   with blocks that go straight to the library, and the median difference is taken: separate runs are too noisy. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <hpcaudit.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { ROUNDS = 201, CALLS = 1000 };

void GOMP_parallel(void (*function)(void *), void *data, unsigned threads, unsigned flags);

static double read_clock_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return 1e9 * time.tv_sec + time.tv_nsec;
}

static int compare_doubles(const void *a, const void *b) { return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b); }

#define DIRECT(library, prefix, name) __typeof__(name) *direct_##name = dlsym(dlopen(library, RTLD_LAZY), prefix #name)
#define TIME_BLOCK(statements) ({ double start = read_clock_ns(); for (int i = 0; i < CALLS; i++) { statements; } read_clock_ns() - start; })
#define MEASURE(label, calls_per_iteration, intercepted, direct)                                  \
    do {                                                                                      \
        double added_ns[ROUNDS];                                                                 \
        for (int round = 0; round < ROUNDS; round++) {                                        \
            added_ns[round] = TIME_BLOCK(intercepted);                                           \
            added_ns[round] -= TIME_BLOCK(direct);                                               \
        }                                                                                     \
        qsort(added_ns, ROUNDS, sizeof *added_ns, compare_doubles);                                         \
        if (rank == 0) printf("cost %s %.1f\n", label, added_ns[ROUNDS / 2] / CALLS / calls_per_iteration); \
    } while (0)

static int rank;

static void measure_mpi(void) {
    DIRECT("libmpi.so.40", "P", MPI_Iprobe);
    DIRECT("libmpi.so.40", "P", MPI_Irecv);
    DIRECT("libmpi.so.40", "P", MPI_Isend);
    DIRECT("libmpi.so.40", "P", MPI_Waitall);
    DIRECT("libmpi.so.40", "P", MPI_Allreduce);
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Request requests[2];
    double out = 1, in;
    int flag;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(world, &rank);
#define PROBE(prefix) prefix##MPI_Iprobe(MPI_ANY_SOURCE, 9, world, &flag, MPI_STATUS_IGNORE)
#define EXCHANGE(prefix, peer)                                             \
    prefix##MPI_Irecv(&in, 1, MPI_DOUBLE, peer, 0, world, &requests[0]);   \
    prefix##MPI_Isend(&out, 1, MPI_DOUBLE, peer, 0, world, &requests[1]);  \
    prefix##MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
#define REDUCE(prefix) prefix##MPI_Allreduce(&out, &in, 1, MPI_DOUBLE, MPI_SUM, world)
    MEASURE("Iprobe", 1, PROBE(), PROBE(direct_));
    MEASURE("exchange", 3, EXCHANGE(, 1 - rank), EXCHANGE(direct_, 1 - rank));
    MEASURE("to-self", 3, EXCHANGE(, rank), EXCHANGE(direct_, rank));
    MEASURE("Allreduce", 1, REDUCE(), REDUCE(direct_));
    MPI_Finalize();
}

static void run_empty_region(void *data) { (void)data; }

static void measure_other_calls(void) {
    DIRECT("libgomp.so.1", "", GOMP_parallel);
    DIRECT("libc.so.6", "", pwrite);
    DIRECT("libc.so.6", "", fwrite);
    DIRECT("libc.so.6", "", fputc);
    int file = open("scratch", O_CREAT | O_WRONLY, 0600);
    FILE *stream = fdopen(file, "w");
    MEASURE("pwrite", 1, (void)!pwrite(file, "12345678", 8, 0), (void)!direct_pwrite(file, "12345678", 8, 0));
    MEASURE("fwrite", 1, fwrite("12345678", 8, 1, stream), direct_fwrite("12345678", 8, 1, stream));
    MEASURE("fputc", 1, fputc('x', stream), direct_fputc('x', stream));
    MEASURE("region-pair", 1, hpcaudit_start("time step"); hpcaudit_stop("time step"), );
    MEASURE("GOMP-region", 1, GOMP_parallel(run_empty_region, NULL, 2, 0), direct_GOMP_parallel(run_empty_region, NULL, 2, 0));
}

int main(int argc, char **argv) { argc > 1 && argv[1][0] == 'm' ? measure_mpi() : measure_other_calls(); }
