#include "mpi/communicators.h"

#include <stdlib.h>

#include "core/process.h"
#include "mpi/handles.h"
#include "mpi/sessions.h"

static word get_remote_group(word handle, bool is_window, bool is_inter) {
    word group = 0;
    if (is_window)
        QUERY_MPI(Win_get_group, handle, &group);
    else if (is_inter)
        QUERY_MPI(Comm_remote_group, handle, &group);
    else
        QUERY_MPI(Comm_group, handle, &group);
    return load_handle((word)&group, 0);
}

void free_group(word group) {
    uint32_t int_handle = group;
    QUERY_MPI(Group_free, mpi.handle_bytes == 4 ? (void *)&int_handle : &group);
}

static struct communicator *add_communicator(word handle, bool is_window) {
    PRESERVE_ERRNO;
    int rank = 0, size = 0, remote_size = 0, is_inter = false;
    if (!is_window) {
        QUERY_MPI(Comm_test_inter, handle, &is_inter);
        QUERY_MPI(Comm_rank, handle, &rank);
        QUERY_MPI(Comm_size, handle, &size);
    }
    word group = get_remote_group(handle, is_window, is_inter);
    QUERY_MPI(Group_size, group, &remote_size);
    free_group(group);
    struct communicator *cached = calloc(1, sizeof *cached + remote_size * sizeof *cached->world_ranks);
    struct handle_entry *entry = cached ? add_handle(handle) : NULL;
    if (!entry) return free(cached), NULL;
    *cached = (struct communicator){.rank = rank, .size = size, .remote_size = remote_size, .is_inter = is_inter};
    STORE(entry->communicator, cached);
    return cached;
}

static struct communicator *find_or_add_communicator(word argument, bool is_window) {
    struct handle_entry *entry = find_handle(normalize_handle(argument), NULL);
    struct communicator *cached = entry ? LOAD(entry->communicator) : NULL;
    return likely(cached) ? cached : add_communicator(normalize_handle(argument), is_window);
}

struct communicator *get_communicator(word comm) { return find_or_add_communicator(comm, false); }

struct communicator *get_window(word window) { return find_or_add_communicator(window, true); }

struct communicator *get_topology_communicator(word comm) {
    struct communicator *cached = get_communicator(comm);
    if (!cached || LOAD(cached->has_degrees)) return cached;
    int topology = 0, in_degree = 0, out_degree = 0, is_weighted;
    QUERY_MPI(Topo_test, comm, &topology);
    if (topology == mpi.cart) QUERY_MPI(Cartdim_get, comm, &in_degree), in_degree *= 2;
    if (topology == mpi.graph) QUERY_MPI(Graph_neighbors_count, comm, cached->rank, &in_degree);
    out_degree = in_degree;
    if (topology == mpi.dist_graph) QUERY_MPI(Dist_graph_neighbors_count, comm, &in_degree, &out_degree, &is_weighted);
    cached->in_degree = in_degree;
    cached->out_degree = out_degree;
    STORE(cached->has_degrees, true);
    return cached;
}

static int query_world_rank(word handle, bool is_window, bool is_inter, int rank) {
    PRESERVE_ERRNO;
    int world_rank = NO_PEER;
    bool has_comm_world = world.uses_world_model && process.mpi_state == MPI_INITIALIZED;
    word world_group = has_comm_world ? get_remote_group(mpi.comm_world, false, false) : create_session_world_group();
    if (!world_group) return NO_PEER;
    word group = get_remote_group(handle, is_window, is_inter);
    QUERY_MPI(Group_translate_ranks, group, 1, &rank, world_group, &world_rank);
    free_group(group);
    free_group(world_group);
    return MAX(world_rank, NO_PEER); /* a spawned process is in another world */
}

/* One rank at a time, because translating a whole group takes quadratic time in some libraries. */
int translate_rank(word handle, bool is_window, int rank) {
    struct communicator *cached =
        world.size ? find_or_add_communicator(handle, is_window) : NULL;
    if (!cached || rank < 0 || rank >= cached->remote_size) return NO_PEER;
    if (likely(cached->world_ranks[rank])) return cached->world_ranks[rank] - 2;
    int world_rank = query_world_rank(handle, is_window, cached->is_inter, rank);
    cached->world_ranks[rank] = world_rank + 2;
    return world_rank;
}

int translate_local_rank(word comm, int rank) {
    return query_world_rank(comm, false, false, rank);
}

void invalidate_communicator(word address) {
    if (!mpi.family || !address) return;
    for (struct handle_entry *entry; (entry = find_handle(load_handle(address, 0), NULL)); remove_handle(entry))
        free(entry->communicator);
}
