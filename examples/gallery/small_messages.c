/* A halo is sent one element at a time. Fixed: in one message. */
#include "gallery.h"

enum { HALO = 10000 };
static double send_buffer[HALO], receive_buffer[HALO];

NOINLINE void exchange_halo(void) {
    int chunk_size = is_fixed ? HALO : 1;
    int next = (rank + 1) % rank_count, previous = (rank + rank_count - 1) % rank_count;
    for (int index = 0; index < HALO; index += chunk_size)
        MPI_Sendrecv(send_buffer + index, chunk_size, MPI_DOUBLE, next, 0,
                     receive_buffer + index, chunk_size, MPI_DOUBLE, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
    initialise(argc, argv);
    for (int step = 0; step < 40; step++) {
        spin_ms(4);
        exchange_halo();
    }
    return MPI_Finalize();
}
