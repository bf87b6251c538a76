/* The whole field is sent to the neighbour in each step. Fixed: only its boundary. */
#include "gallery.h"

enum { FIELD = 2000000, EDGE = 2000 };
static double send_buffer[FIELD], receive_buffer[FIELD];

NOINLINE void exchange_field(void) {
    int count = is_fixed ? EDGE : FIELD;
    int next = (rank + 1) % rank_count, previous = (rank + rank_count - 1) % rank_count;
    MPI_Sendrecv(send_buffer, count, MPI_DOUBLE, next, 0,
                 receive_buffer, count, MPI_DOUBLE, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
    initialise(argc, argv);
    for (int step = 0; step < 80; step++) {
        spin_ms(2);
        exchange_field();
    }
    return MPI_Finalize();
}
