/* All ranks are pinned to one CPU. Fixed: they keep the launcher's binding. */
#include "gallery.h"

#include <sched.h>

static void pin_to_cpu_of_first_rank(void) {
    int cpu = sched_getcpu();
    MPI_Bcast(&cpu, 1, MPI_INT, 0, MPI_COMM_WORLD);
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    sched_setaffinity(0, sizeof set, &set);
}

NOINLINE void compute(void) { run_iterations(40000000); }

int main(int argc, char **argv) {
    initialise(argc, argv);
    if (!is_fixed)
        pin_to_cpu_of_first_rank();
    for (int step = 0; step < 5; step++) {
        compute();
        MPI_Barrier(MPI_COMM_WORLD);
    }
    return MPI_Finalize();
}
