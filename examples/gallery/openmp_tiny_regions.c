/* The inner loop is the parallel one. Fixed: the outer. */
#include "gallery.h"

enum { ROWS = 300000, COLUMNS = 8 };

NOINLINE void smooth(void) {
    if (is_fixed) {
#pragma omp parallel for
        for (int row = 0; row < ROWS; row++)
            run_iterations(COLUMNS * 40);
        return;
    }
    for (int row = 0; row < ROWS; row++) {
#pragma omp parallel for
        for (int column = 0; column < COLUMNS; column++)
            run_iterations(40);
    }
}

int main(int argc, char **argv) {
    initialise(argc, argv);
    smooth();
    return MPI_Finalize();
}
