/* The ./app of the manual's examples: a short solver with an imbalance. */
#include <hpcaudit.h>
#include <mpi.h>

#include "known_answer.h"

__attribute__((noinline)) double solve(int rank) { return spin(0.002 * (1 + rank)); }

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int step = 0; step < 30; step++) {
        hpcaudit_start("solver");
        double residual = solve(rank);
        MPI_Allreduce(MPI_IN_PLACE, &residual, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
        hpcaudit_stop("solver");
    }
    MPI_Finalize();
}
