#include "mpi/collectives.h"

#include "mpi/communicators.h"

static int64_t get_block_count(const struct blocks *blocks, int index) {
    if (blocks->count_array_bytes == 0) return blocks->count;
    return blocks->count_array_bytes == 4 ? ((const int *)blocks->count)[index]
                                          : ((const int64_t *)blocks->count)[index];
}

static uint64_t get_block_bytes(const struct blocks *blocks, int index) {
    return compute_bytes(get_block_count(blocks, index), blocks->type);
}

static uint64_t sum_block_bytes(const struct blocks *blocks, int block_count) {
    if (blocks->count_array_bytes == 0) return compute_bytes(blocks->count * block_count, blocks->type);
    uint64_t total = 0;
    for (int i = 0; i < block_count; i++)
        total += blocks->has_type_array ? compute_bytes(get_block_count(blocks, i), load_handle(blocks->type, i))
                                        : (uint64_t)get_block_count(blocks, i);
    return blocks->has_type_array ? total : compute_bytes(total, blocks->type);
}

/* With MPI_IN_PLACE, this rank's block is described by its entry in `all`. */
static uint64_t get_local_block_bytes(const struct blocks *local, const struct blocks *all, int rank) {
    return local->buffer == mpi.in_place ? get_block_bytes(all, rank) : get_block_bytes(local, 0);
}

static struct traffic make_traffic(uint64_t sent_bytes, uint64_t received_bytes) {
    return (struct traffic){sent_bytes, received_bytes, sent_bytes ? sent_bytes : received_bytes, .transfers = 1};
}

struct traffic compute_collective_traffic(enum pattern pattern, const struct blocks *send, const struct blocks *receive,
                                  int root, word comm) {
    if (pattern == ALLREDUCE) {
        uint64_t bytes = get_block_bytes(send, 0);
        return make_traffic(bytes, bytes);
    }
    const struct communicator *group =
        pattern >= NEIGHBOR_ALLGATHER ? get_topology_communicator(comm) : get_communicator(comm);
    if (!group) return (struct traffic){0};
    int rank = group->rank, remote_size = group->remote_size;
    bool is_root = root == (group->is_inter ? mpi.root : rank), is_leaf = !group->is_inter || root >= 0;
    switch (pattern) {
    case BCAST:
        return make_traffic(is_root ? get_block_bytes(send, 0) : 0, is_leaf && !is_root ? get_block_bytes(send, 0) : 0);
    case REDUCE: return make_traffic(is_leaf ? get_block_bytes(send, 0) : 0, is_root ? get_block_bytes(send, 0) : 0);
    case EXSCAN: return make_traffic(get_block_bytes(send, 0), rank ? get_block_bytes(send, 0) : 0);
    case GATHER:
        return make_traffic(is_leaf ? get_local_block_bytes(send, receive, rank) : 0,
                            is_root ? sum_block_bytes(receive, remote_size) : 0);
    case SCATTER:
        return make_traffic(is_root ? sum_block_bytes(send, remote_size) : 0,
                            is_leaf ? get_local_block_bytes(receive, send, rank) : 0);
    case ALLGATHER:
        return make_traffic(get_local_block_bytes(send, receive, rank), sum_block_bytes(receive, remote_size));
    case ALLTOALL:
        return make_traffic(sum_block_bytes(send->buffer == mpi.in_place ? receive : send, remote_size),
                            sum_block_bytes(receive, remote_size));
    case REDUCE_SCATTER: return make_traffic(sum_block_bytes(receive, group->size), get_block_bytes(receive, rank));
    case NEIGHBOR_ALLGATHER: return make_traffic(get_block_bytes(send, 0), sum_block_bytes(receive, group->in_degree));
    default: return make_traffic(sum_block_bytes(send, group->out_degree), sum_block_bytes(receive, group->in_degree));
    }
}
