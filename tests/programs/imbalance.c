/* Thread t of rank r works for (1 + r + 2t) units in each step. Each prints its useful time, and its rank's elapsed
   time and time outside MPI, as its own clock saw them. */
#include "known_answer.h"
#ifdef WITH_MPI
#include <mpi.h>
#endif
#ifdef _OPENMP
#include <omp.h>
#else
#define omp_get_thread_num() 0
#define omp_get_max_threads() 1
#endif

__attribute__((noinline)) double uneven_work(int units) { return spin(0.01 * units); } // hot

int main(int argc, char **argv) {
    int rank = 0;
    double useful[64] = {0}, in_mpi = 0;
#ifdef WITH_MPI
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &rank);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
#endif
    double start = read_clock_s();
    for (int step = 0; step < 15; step++) {
#pragma omp parallel // region
        useful[omp_get_thread_num()] += uneven_work(1 + rank + 2 * omp_get_thread_num());
#ifdef WITH_MPI
        in_mpi -= read_clock_s();
        MPI_Barrier(MPI_COMM_WORLD);
        in_mpi += read_clock_s();
#endif
    }
    double elapsed = read_clock_s() - start;
#ifdef WITH_MPI
    MPI_Finalize();
#endif
    for (int thread = 0; thread < omp_get_max_threads(); thread++)
        printf("%f %f %f\n", useful[thread], elapsed, elapsed - in_mpi);
}
