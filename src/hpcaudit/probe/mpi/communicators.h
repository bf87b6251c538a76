/* Caches the sizes and members of communicators and windows. */
#pragma once
#include "mpi/abi.h"
#include "mpi/world.h"
#include "trace/tracer.h"

struct communicator {
    int rank, size;
    int remote_size; /* of the other group, or `size` */
    bool is_inter;
    bool has_degrees;
    int in_degree, out_degree;
    struct traced_communicator traced;
    int world_ranks[]; /* of the remote group, plus 2; 0 until first needed */
};

/* These return NULL if allocation fails. */
struct communicator *get_communicator(word comm);
struct communicator *get_topology_communicator(word comm);
struct communicator *get_window(word window);

void free_group(word group);

int translate_rank(word comm_or_window, bool is_window, int rank);
/* The world rank of a member of the local group, even in an intercommunicator. */
int translate_local_rank(word comm, int rank);

/* Drops the cache entry of the handle at `address`, which is about to be freed or has just been reused. */
void invalidate_communicator(word address);

INLINE int get_world_rank(word comm, int rank) {
    return likely(normalize_handle(comm) == mpi.comm_world) ? rank : translate_rank(comm, false, rank);
}
