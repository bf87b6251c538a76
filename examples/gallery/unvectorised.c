/* The compiler must assume that the arrays alias. Fixed: `omp simd`. Audit it with --roofline. */
#include "gallery.h"

enum { LENGTH = 1024 };
static float positions[LENGTH], forces[LENGTH];

INLINE float compute_force(float x) { return ((((x * 0.1f + 0.2f) * x + 0.3f) * x + 0.4f) * x + 0.5f) * x + 0.6f; }

NOINLINE void compute_forces(float *destination, const float *source, int count) {
    for (int index = 0; index < count; index++)
        destination[index] = compute_force(source[index]);
}

NOINLINE void compute_forces_simd(float *destination, const float *source, int count) {
#pragma omp simd
    for (int index = 0; index < count; index++)
        destination[index] = compute_force(source[index]);
}

int main(int argc, char **argv) {
    initialise(argc, argv);
    for (int step = 0; step < 300000; step++)
        (is_fixed ? compute_forces_simd : compute_forces)(forces, positions, LENGTH);
    return MPI_Finalize();
}
