/* Every rank writes its snapshot in each step. Fixed: only in the last. */
#include "gallery.h"

#include <unistd.h>

enum { BLOCK_BYTES = 1 << 20, BLOCKS = 16, STEPS = 100 };
static char block[BLOCK_BYTES];

/* Every block is written at offset 0, to keep the file small. */
NOINLINE void write_snapshot(int file) {
    for (int index = 0; index < BLOCKS; index++)
        if (pwrite(file, block, BLOCK_BYTES, 0) < 0)
            abort();
}

int main(int argc, char **argv) {
    initialise(argc, argv);
    char name[] = "snapshot-XXXXXX";
    int file = mkstemp(name);
    for (int step = 1; step <= STEPS; step++) {
        spin_ms(1.5);
        if (!is_fixed || step == STEPS)
            write_snapshot(file);
    }
    close(file);
    unlink(name);
    return MPI_Finalize();
}
