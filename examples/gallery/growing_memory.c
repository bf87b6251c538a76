/* A buffer is allocated in each step and never freed. Fixed: it is freed. */
#include "gallery.h"

enum { BUFFER_BYTES = 1500000 };

NOINLINE void advance(void) {
    char *buffer = malloc(BUFFER_BYTES);
    memset(buffer, 1, BUFFER_BYTES);
    __asm__ volatile("" : : "r"(buffer) : "memory");
    spin_ms(6);
    if (is_fixed)
        free(buffer);
}

int main(int argc, char **argv) {
    initialise(argc, argv);
    for (int step = 0; step < 110; step++)
        advance();
    return MPI_Finalize();
}
