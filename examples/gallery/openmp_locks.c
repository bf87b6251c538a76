/* The whole update of a bin is inside a critical section. Fixed: only the sum is. */
#include "gallery.h"

static long total;

NOINLINE void fill_histogram(void) {
#pragma omp parallel for
    for (int item = 0; item < 300; item++) {
        if (is_fixed)
            spin_ms(1);
#pragma omp critical
        {
            if (!is_fixed)
                spin_ms(1);
            total += item;
        }
    }
}

int main(int argc, char **argv) {
    initialise(argc, argv);
    fill_histogram();
    return MPI_Finalize();
}
