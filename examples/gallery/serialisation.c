/* Each rank sends its halo only after its sweep, which serialises the ranks. Fixed: it sends first. */
#include "gallery.h"

NOINLINE void sweep(void) { spin_ms(12); }

NOINLINE void pass_halo(void) {
    double halo = 0;
    if (rank > 0)
        MPI_Recv(&halo, 1, MPI_DOUBLE, rank - 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (!is_fixed)
        sweep();
    if (rank + 1 < rank_count)
        MPI_Send(&halo, 1, MPI_DOUBLE, rank + 1, 0, MPI_COMM_WORLD);
    if (is_fixed)
        sweep();
    MPI_Barrier(MPI_COMM_WORLD);
}

int main(int argc, char **argv) {
    initialise(argc, argv);
    for (int step = 0; step < 20; step++)
        pass_halo();
    return MPI_Finalize();
}
