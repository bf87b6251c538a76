/* Rank 0 writes the whole checkpoint. Fixed: each rank writes its part. */
#include "gallery.h"

#include <unistd.h>

enum { BLOCK_BYTES = 1 << 20, BLOCKS = 256 };
static char block[BLOCK_BYTES];

/* Every block is written at offset 0, to keep the file small. */
NOINLINE void write_checkpoint(int file, int blocks) {
    for (int index = 0; index < blocks; index++)
        if (pwrite(file, block, BLOCK_BYTES, 0) < 0)
            abort();
}

int main(int argc, char **argv) {
    initialise(argc, argv);
    char name[] = "checkpoint-XXXXXX";
    int file = mkstemp(name);
    for (int step = 0; step < 16; step++) {
        write_checkpoint(file, is_fixed ? BLOCKS / rank_count : rank == 0 ? BLOCKS : 0);
        MPI_Barrier(MPI_COMM_WORLD);
        spin_ms(8);
    }
    close(file);
    unlink(name);
    return MPI_Finalize();
}
