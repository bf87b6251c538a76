/* One write system call for each value. Fixed: one for all. */
#include "gallery.h"

#include <fcntl.h>
#include <unistd.h>

enum { VALUES = 15000 };
static double values[VALUES];

NOINLINE void write_values(int file) {
    int chunk_size = is_fixed ? VALUES : 1;
    for (int index = 0; index < VALUES; index += chunk_size)
        if (write(file, values + index, chunk_size * sizeof *values) < 0)
            abort();
}

int main(int argc, char **argv) {
    initialise(argc, argv);
    char name[] = "values-XXXXXX";
    int file = mkstemp(name);
    for (int step = 0; step < 20; step++) {
        spin_ms(10);
        write_values(file);
    }
    close(file);
    unlink(name);
    return MPI_Finalize();
}
