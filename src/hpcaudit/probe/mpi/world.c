#include "mpi/world.h"

#include "core/diagnostics.h"
#include "core/process.h"
#include "core/source.h"
#include "core/timing.h"
#include "loader/modules.h"
#include "loader/relocations.h"
#include "mpi/abi.h"
#include "output/writer.h"
#include "trace/communicator_id.h"
#include "trace/messages.h"
#include "trace/storage.h"

struct world world;

void mpi_before_init(uintptr_t caller) {
    PRESERVE_ERRNO;
    process_start_once();
    static bool is_prepared; /* MPI_Init may call MPI_Init_thread */
    if (!COMPARE_AND_SWAP(is_prepared, false, true)) return;
    clear_false_weak_references();
    if (!process.is_recorded) return;
    bool is_traced = trace_plan.chunk_budget > 0;
    if (allocate_handle_table() && (!is_traced || (allocate_traced_requests() && start_communicator_ids())))
        detect_mpi(caller);
    else
        SET_DIAGNOSTIC(mpi, "MPI calls were not measured, because the limit on address space (ulimit -v) is too low");
}

void set_world_rank(int rank, int size) {
    if (world.size) return;
    world.peers = allocate_pages(size * sizeof *world.peers);
    process.mpi_rank = world.rank = rank;
    process.mpi_size = size;
    STORE(world.size, size);
}

void open_mpi_window(void) {
    STORE(process.mpi_state, MPI_INITIALIZED);
    phase_set(PHASE_WINDOW);
    writer_request_checkpoint();
}

void mpi_after_init(void) {
    PRESERVE_ERRNO;
    if (!mpi.family || world.uses_world_model) return;
    int level = 0, rank = 0, size = 0;
    QUERY_MPI(Query_thread, &level);
    QUERY_MPI(Comm_rank, mpi.comm_world, &rank);
    QUERY_MPI(Comm_size, mpi.comm_world, &size);
    world.is_threaded |= level == mpi.thread_multiple;
    world.uses_world_model = true;
    set_world_rank(rank, size);
    open_mpi_window();
}

void mpi_before_finalize(void) {
    if (process.mpi_state == MPI_INITIALIZED) phase_set(PHASE_SHUTDOWN);
}

void mpi_after_finalize(void) {
    if (process.mpi_state != MPI_INITIALIZED) return;
    process.mpi_state = MPI_FINALIZED;
    writer_request_checkpoint();
}

void mpi_before_abort(uintptr_t caller) {
    struct thread *thread = call_begin(
        CALL_MPI_Abort, current_thread && current_thread->fortran_call ? current_thread->fortran_caller : caller);
    if (thread) call_end(thread, CALL_MPI_Abort, thread->address, (struct traffic){0});
    modules_refresh();
    process_write_final_summary("abort");
}

void mpi_control_profiling(int level) {
    enum phase phase = phase_get_clock().phase;
    if (level == 0 && phase == PHASE_WINDOW) phase_set(PHASE_PAUSED);
    if (level == 1 && phase == PHASE_PAUSED) phase_set(PHASE_WINDOW);
    if (level == 2) writer_request_checkpoint();
}

/* A forked child is not a rank. */
static void reset_mpi_state(void) {
    world = (struct world){0};
    process.mpi_state = MPI_UNUSED;
    process.mpi_rank = process.mpi_size = 0;
    mpi.family = NO_MPI;
}

static void put_peers(struct table_writer *out) {
    table_begin(out, "peers peer messages sent_bytes");
    for (int rank = 0; world.peers && rank < world.size; rank++)
        if (world.peers[rank].messages)
            PUT_NUMBERS(out, rank, world.peers[rank].messages, world.peers[rank].sent_bytes);
    table_end(out);
}

REGISTER_SOURCE(.fork = reset_mpi_state, .write = put_peers);
