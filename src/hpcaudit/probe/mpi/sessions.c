#include "mpi/sessions.h"

#include "core/phase.h"
#include "core/process.h"
#include "core/syscall.h"
#include "mpi/communicators.h"

enum { MAX_TRACKED_SESSIONS = 64 };

static word sessions[MAX_TRACKED_SESSIONS];
static int open_count;
static int query_count; /* threads that are using a handle from `sessions` */

word create_session_world_group(void) {
    word session = 0, group = 0;
    __atomic_fetch_add(&query_count, 1, __ATOMIC_SEQ_CST);
    for (size_t i = 0; i < MAX_TRACKED_SESSIONS && !session; i++)
        session = __atomic_load_n(&sessions[i], __ATOMIC_SEQ_CST);
    if (session && QUERY_MPI(Group_from_session_pset, session, "mpi://WORLD", &group) != 0) group = 0;
    __atomic_fetch_sub(&query_count, 1, __ATOMIC_SEQ_CST);
    return load_handle((word)&group, 0);
}

void mpi_after_session_init(word session) {
    PRESERVE_ERRNO;
    if (!mpi.family) return;
    world.is_threaded = true; /* each session has its own thread level */
    if (process.mpi_state == MPI_UNUSED) process.mpi_state = MPI_IN_SESSION;
    FETCH_ADD(open_count, 1);
    for (size_t i = 0; i < MAX_TRACKED_SESSIONS && mpi.Group_from_session_pset; i++)
        if (COMPARE_AND_SWAP(sessions[i], 0, load_handle(session, 0))) break;
    word group = world.size ? 0 : create_session_world_group();
    if (!group) return;
    int rank = 0, size = 0;
    QUERY_MPI(Group_rank, group, &rank);
    QUERY_MPI(Group_size, group, &size);
    free_group(group);
    set_world_rank(rank, size);
}

void mpi_after_create_from_group(void) {
    if (world.size && !world.uses_world_model && process.mpi_state != MPI_INITIALIZED) open_mpi_window();
}

void mpi_before_session_finalize(word session) {
    if (!mpi.family || !session) return;
    for (size_t i = 0; i < MAX_TRACKED_SESSIONS; i++) COMPARE_AND_SWAP(sessions[i], load_handle(session, 0), 0);
    while (__atomic_load_n(&query_count, __ATOMIC_SEQ_CST)) raw_syscall(SYS_sched_yield);
    if (LOAD(open_count) == 1 && !world.uses_world_model) mpi_before_finalize();
}

void mpi_after_session_finalize(void) {
    if (mpi.family && FETCH_ADD(open_count, -1) == 1 && !world.uses_world_model) mpi_after_finalize();
}
