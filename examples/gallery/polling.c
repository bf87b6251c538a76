/* MPI_Iprobe is called after every particle. Fixed: after every ten thousandth. */
#include "gallery.h"

NOINLINE void move_particles(void) {
    for (int particle = 0, has_message; particle < 4000000; particle++) {
        run_iterations(40);
        if (!is_fixed || particle % 10000 == 0)
            MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &has_message, MPI_STATUS_IGNORE);
    }
}

int main(int argc, char **argv) {
    initialise(argc, argv);
    move_particles();
    return MPI_Finalize();
}
