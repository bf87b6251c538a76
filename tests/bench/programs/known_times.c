/* Spins for known times. Usage: known_times SHARED_S REPEATED_S
 * The ranks share SHARED_S of work between them, and each does REPEATED_S more. */
#include <mpi.h>
#include <stdlib.h>

#define SPIN_FOR(seconds)                                                                                              \
    for (double end = MPI_Wtime() + (seconds); MPI_Wtime() < end;)                                                     \
        for (volatile int i = 0; i < 20000; i++)

__attribute__((noipa)) void shared_work(double seconds)
{
    SPIN_FOR(seconds);
}

__attribute__((noipa)) void repeated_work(double seconds)
{
    SPIN_FOR(seconds);
}

int main(int argc, char **argv)
{
    int ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    shared_work(atof(argv[1]) / ranks);
    repeated_work(atof(argv[2]));
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    return 0;
}
