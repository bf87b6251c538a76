/* Rank 0 has three times the cells of the others. Fixed: all have equal numbers. */
#include "gallery.h"

NOINLINE void update_cells(double cells) { spin_ms(cells); }

NOINLINE void update_boundary(void) { spin_ms(4); }

int main(int argc, char **argv) {
    initialise(argc, argv);
    for (int step = 0; step < 20; step++) {
        update_cells(is_fixed ? 6.0 * (rank_count + 2) / rank_count : rank == 0 ? 18 : 6);
        update_boundary();
        MPI_Barrier(MPI_COMM_WORLD);
    }
    return MPI_Finalize();
}
