/* A triangular loop has a static schedule. Fixed: a dynamic schedule. */
#include "gallery.h"

#include <omp.h>

NOINLINE void eliminate(void) {
#pragma omp parallel for schedule(runtime)
    for (int row = 0; row < 50; row++)
        spin_ms(0.04 * (50 - row));
}

int main(int argc, char **argv) {
    initialise(argc, argv);
    omp_set_schedule(is_fixed ? omp_sched_dynamic : omp_sched_static, 0);
    for (int step = 0; step < 10; step++)
        eliminate();
    return MPI_Finalize();
}
