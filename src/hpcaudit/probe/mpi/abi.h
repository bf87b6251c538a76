/* The ABIs of the MPI libraries. The probe is built without mpi.h, and detects the ABI in MPI_Init. */
#pragma once
#include <string.h>

#include "core/base.h"

enum mpi_family { NO_MPI, OPEN_MPI, MPICH, STANDARD_ABI };
enum { MPI_UNDEFINED = -32766, MAX_STATUS_BYTES = 32 };

/* The MPI procedures that the probe calls. All are local: none communicates. */
#define MPI_QUERIES(X)                                                                                         \
    X(Comm_rank) X(Comm_size) X(Comm_remote_size) X(Comm_test_inter) X(Comm_group) X(Comm_remote_group)        \
    X(Win_get_group) X(Group_size) X(Group_translate_ranks) X(Group_free) X(Query_thread) X(Topo_test)         \
    X(Cartdim_get) X(Graph_neighbors_count) X(Dist_graph_neighbors_count) X(Test_cancelled) X(Group_rank)

extern struct mpi_abi {
    enum mpi_family family;
    size_t handle_bytes, status_bytes;
    word handle_mask, comm_world, comm_null, byte, no_op, in_place, status_ignore;
    int proc_null, root, thread_multiple, cart, graph, dist_graph;
    int (*Type_size)(word type, int64_t *bytes);
    int (*Get_elements)(const void *status, word type, int64_t *count);
#define X(name) int (*name)(word, word, word, word, word);
    MPI_QUERIES(X)
    X(Group_from_session_pset) /* NULL before MPI 4 */
#undef X
} mpi;

#define QUERY_MPI(name, ...) QUERY_MPI_5(name, __VA_ARGS__, 0, 0, 0, 0, 0)
#define QUERY_MPI_5(name, a, b, c, d, e, ...) mpi.name((word)(a), (word)(b), (word)(c), (word)(d), (word)(e))

/* Leaves `mpi.family` at NO_MPI for a library that is none of the three. */
void detect_mpi(uintptr_t caller);

/* MPICH's handles are ints, so the upper half of their register may hold anything. */
INLINE word normalize_handle(word argument) { return argument & mpi.handle_mask; }

INLINE word load_handle(word array, size_t index) {
    return mpi.handle_bytes == 4 ? (word)((const uint32_t *)array)[index] : ((const word *)array)[index];
}

/* Call only after MPI has accepted the type: an invalid one would invoke the error handler a second time. */
INLINE uint64_t compute_bytes(int64_t count, word type) {
    int64_t type_bytes = 0;
    if (count > 0) mpi.Type_size(type, &type_bytes);
    return count * MAX(type_bytes, 0);
}

uint64_t get_standard_received_bytes(const void *status);
bool is_standard_status_cancelled(const void *status);

/* The layouts are part of each library's ABI. Reading them saves two calls for each message. */
INLINE uint64_t get_received_bytes(const void *status) {
    const uint32_t *fields = status;
    if (mpi.family == MPICH) return (uint64_t)(fields[1] >> 1) << 32 | fields[0];
    if (mpi.family == STANDARD_ABI) return get_standard_received_bytes(status);
    uint64_t bytes;
    memcpy(&bytes, fields + 4, sizeof bytes);
    return bytes;
}

/* Only for the status of a request: other calls may leave this field uninitialised. */
INLINE bool is_cancelled(const void *status) {
    const uint32_t *fields = status;
    if (mpi.family == STANDARD_ABI) return is_standard_status_cancelled(status);
    return mpi.family == MPICH ? fields[1] & 1 : fields[3];
}
