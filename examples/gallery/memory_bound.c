/* Many sweeps over an array far larger than the caches. Fixed: cache blocking. Audit it with --roofline. */
#include "gallery.h"

enum { LENGTH = 1 << 26, PASSES = 16 };

NOINLINE void relax(double *values, long count) {
#pragma omp simd
    for (long index = 0; index < count; index++)
        values[index] = 0.5 * values[index] + 1;
}

int main(int argc, char **argv) {
    double *values = malloc(LENGTH * sizeof *values);
    memset(values, 1, LENGTH * sizeof *values);
    initialise(argc, argv);
    long block = is_fixed ? 2048 : LENGTH;
    for (long first = 0; first < LENGTH; first += block)
        for (int pass = 0; pass < PASSES; pass++)
            relax(values + first, block);
    return MPI_Finalize();
}
