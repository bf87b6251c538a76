/* The bytes of a collective call: those read from this rank's send buffer, and those written to its receive buffer.
   MPI_IN_PLACE counts like the same call with two buffers. */
#pragma once
#include "core/timing.h"

enum pattern {
    BCAST, REDUCE, ALLREDUCE, EXSCAN, GATHER, SCATTER, ALLGATHER, ALLTOALL, REDUCE_SCATTER,
    NEIGHBOR_ALLGATHER, NEIGHBOR_ALLTOALL,
};

/* The send or receive arguments. Those that are not significant on this rank may be invalid, and are not read. */
struct blocks {
    word buffer;
    word count, type; /* scalars or array addresses, as the next two members say */
    uint8_t count_array_bytes; /* of each element; 0 when `count` is a number */
    bool has_type_array;
};

struct traffic compute_collective_traffic(enum pattern pattern, const struct blocks *send, const struct blocks *receive,
                                  int root, word comm);
