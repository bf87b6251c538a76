/* Uses regions correctly, or misuses them. With MPI, rank 1 has twice the work in "solve". */
#include <hpcaudit.h>
#include <unistd.h>

#include "known_answer.h"
#ifdef WITH_MPI
#include <mpi.h>
#endif

__attribute__((noinline)) double set_up(void) { return spin(0.2); }
__attribute__((noinline)) double solve(int rank) { return spin(0.02 * (1 + rank)); }

int main(int argc, char **argv) {
#ifdef WITH_MPI
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    set_up();
    MPI_Barrier(MPI_COMM_WORLD);
    double start = read_clock_s(), useful_s = 0;
    for (int step = 0; step < 10; step++) {
        hpcaudit_start("solve");
        useful_s += solve(rank);
        hpcaudit_start("exchange");
        MPI_Barrier(MPI_COMM_WORLD);
        hpcaudit_stop("exchange");
        hpcaudit_stop("solve");
    }
    printf("%f %f\n", useful_s, read_clock_s() - start);
    MPI_Finalize();
#endif
    if (MODE("named")) hpcaudit_start(argv[2]), hpcaudit_stop(argv[2]);
    if (MODE("misuse")) {
        hpcaudit_start("first");
        double first_only_s = spin(0.05);
        hpcaudit_start("second");
        double both_s = spin(0.05);
        hpcaudit_stop("first");
        double second_only_s = spin(0.1);
        hpcaudit_stop("second");
        hpcaudit_stop("second");
        hpcaudit_start("[bold]\033[31m\xff");
        printf("%f %f %f\n", first_only_s + both_s, both_s + second_only_s, spin(0.05));
    }
    for (int i = 0; MODE("many") && i < 1000000; i++) {
        char name[32];
        sprintf(name, "step %d", i);
        hpcaudit_start(name);
        hpcaudit_stop(name);
    }
}
