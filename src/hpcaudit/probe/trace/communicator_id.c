#include "trace/communicator_id.h"

#include "core/diagnostics.h"
#include "core/interner.h"

enum { BY_HANDLE, BY_MEMBERS, MAX_HASHED_MEMBERS = 256 };

struct traced_communicator traced_world;

/* BY_HANDLE: the hash of the call that created the communicator, kept until its first use, because one from
   MPI_Comm_idup must not be queried earlier. BY_MEMBERS: the number of parentless communicators with these members. */
static struct interner creation_ids;
static uint32_t communicator_count;

bool start_communicator_ids(void) { return interner_start(&creation_ids, 1 << 16); }

static uint64_t combine_hashes(uint64_t first, uint64_t second) {
    return hash_integer(hash_integer(first + 1) + second);
}

static uint64_t *get_creation_id(uint32_t table, uint64_t key) {
    uint32_t number = intern(&creation_ids, table, key, 0);
    if (!number)
        SET_DIAGNOSTIC(trace,
                       "there were more than 65,000 communicators; messages on later ones may be paired wrongly");
    return &creation_ids.entries[number].value;
}

static uint64_t hash_members(word comm, bool is_remote, int size) {
    uint64_t hash = size;
    for (int rank = 0; rank < size; rank += 1 + size / MAX_HASHED_MEMBERS)
        hash = combine_hashes(hash, is_remote ? translate_rank(comm, false, rank) : translate_local_rank(comm, rank));
    return hash;
}

struct traced_communicator *identify_communicator(word comm) {
    struct communicator *cached = get_communicator(comm);
    if (!cached) return NULL;
    struct traced_communicator *traced = normalize_handle(comm) == mpi.comm_world ? &traced_world : &cached->traced;
    if (likely(LOAD(traced->number))) return traced;
    /* The communicators from one MPI_Comm_split differ in their rank 0. */
    int leader = translate_local_rank(comm, 0),
        remote_leader = cached->is_inter ? translate_rank(comm, false, 0) : leader;
    uint64_t leaders = combine_hashes(MIN(leader, remote_leader), MAX(leader, remote_leader));
    traced->identity =
        traced == &traced_world ? 0 : combine_hashes(*get_creation_id(BY_HANDLE, normalize_handle(comm)), leaders);
    traced->rank = cached->rank;
    traced->size = cached->size;
    traced->remote_size = cached->is_inter ? cached->remote_size : 0;
    traced->side = leader > remote_leader;
    COMPARE_AND_SWAP(traced->number, 0, FETCH_ADD(communicator_count, 1) + 1);
    return traced;
}

struct traced_communicator derive_communicator(const struct traced_communicator *parent) {
    struct traced_communicator child = *parent;
    child.identity = combine_hashes(parent->identity, parent->collective_count);
    child.number = FETCH_ADD(communicator_count, 1) + 1;
    child.collective_count = 0;
    return child;
}

void trace_new_communicator(const struct traced_communicator *parent, word created) {
    word comm = load_handle(created, 0);
    if (comm == mpi.comm_null) return;
    uint64_t creation_id = parent ? combine_hashes(parent->identity, parent->collective_count) : 0;
    const struct communicator *cached = parent ? NULL : get_communicator(comm);
    if (cached) {
        uint64_t members = hash_members(comm, false, cached->size);
        if (cached->is_inter) members += hash_members(comm, true, cached->remote_size);
        creation_id = combine_hashes(members, ++*get_creation_id(BY_MEMBERS, members));
    }
    *get_creation_id(BY_HANDLE, comm) = creation_id;
}

void trace_new_window(const struct traced_communicator *parent, word created) {
    struct communicator *cached = parent ? get_window(load_handle(created, 0)) : NULL;
    if (cached) cached->traced = derive_communicator(parent);
}

struct traced_communicator *get_traced_window(word window) {
    struct communicator *cached = get_window(window);
    return cached && cached->traced.number ? &cached->traced : NULL;
}
