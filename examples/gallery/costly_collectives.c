/* One MPI_Allreduce for each of many sums. Fixed: one reduction for all. */
#include "gallery.h"

enum { SUMS = 8000 };
static double sums[SUMS];

NOINLINE void reduce_sums(void) {
    int chunk_size = is_fixed ? SUMS : 1;
    for (int index = 0; index < SUMS; index += chunk_size)
        MPI_Allreduce(MPI_IN_PLACE, sums + index, chunk_size, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}

int main(int argc, char **argv) {
    initialise(argc, argv);
    for (int step = 0; step < 40; step++) {
        spin_ms(4);
        reduce_sums();
    }
    return MPI_Finalize();
}
