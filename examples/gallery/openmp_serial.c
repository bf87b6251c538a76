/* One thread assembles the matrix while the others wait. Fixed: a parallel loop. */
#include "gallery.h"

NOINLINE void assemble_row(void) { spin_ms(1); }

NOINLINE void solve_row(void) { spin_ms(1); }

int main(int argc, char **argv) {
    initialise(argc, argv);
    for (int step = 0; step < 10; step++) {
        if (is_fixed) {
#pragma omp parallel for
            for (int row = 0; row < 24; row++)
                assemble_row();
        } else {
            for (int row = 0; row < 24; row++)
                assemble_row();
        }
#pragma omp parallel for
        for (int row = 0; row < 24; row++)
            solve_row();
    }
    return MPI_Finalize();
}
