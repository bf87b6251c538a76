/* Two ranks. Each mark gives the line's expected calls, bytes sent and bytes received, summed over both ranks. */
#include <mpi.h>

#include "known_answer.h"

static int rank, peer, out[4096], in[4096];
static MPI_Comm world;

static void call_point_to_point(void) {
    MPI_Request requests[3];
    MPI_Message message;
    MPI_Status status;
    int index, flag = 0, done, indices[3];
    if (rank == 0) MPI_Send(out, 100, MPI_INT, 1, 0, world); // MPI_Send 1 400 0
    if (rank == 1) MPI_Recv(in, 999, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, world, MPI_STATUS_IGNORE); // MPI_Recv 1 0 400
    MPI_Send(out, 100, MPI_INT, MPI_PROC_NULL, 0, world); // MPI_Send 2 0 0
    MPI_Sendrecv(out, 3, MPI_INT, peer, 0, in, 50, MPI_INT, peer, 0, world, &status); // MPI_Sendrecv 2 24 24
    CHECK(status.MPI_SOURCE == peer);
    for (int i = 1; i <= 10; i++) {
        MPI_Irecv(in, 999, MPI_INT, peer, 0, world, &requests[0]); // MPI_Irecv 20 0 440
        MPI_Isend(out, i, MPI_INT, peer, 0, world, &requests[1]); // MPI_Isend 20 440 0
        if (i == 1) MPI_Waitall(2, requests, MPI_STATUSES_IGNORE); // MPI_Waitall 2 0 0
        if (i == 2) for (done = 0; done != MPI_UNDEFINED;) MPI_Waitsome(2, requests, &done, indices, MPI_STATUSES_IGNORE);
        if (i == 3) for (done = 0; done != MPI_UNDEFINED;) MPI_Testsome(2, requests, &done, indices, MPI_STATUSES_IGNORE);
        if (i == 4) for (flag = 0; !flag;) MPI_Testall(2, requests, &flag, MPI_STATUSES_IGNORE);
        if (i == 5) for (flag = 0; !flag || index != MPI_UNDEFINED;) MPI_Testany(2, requests, &index, &flag, &status);
        if (i == 6) for (flag = 0; !flag;) MPI_Test(&requests[0], &flag, MPI_STATUS_IGNORE);
        if (i == 7) MPI_Wait(&requests[0], &status);
        for (int j = 0; j < 2; j++) MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE); // MPI_Waitany 40 0 0
    }
    MPI_Irecv(in, 999, MPI_INT, peer, 77, world, &requests[0]); // MPI_Irecv 2 0 0
    MPI_Cancel(&requests[0]);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);

    MPI_Isend(out, 7, MPI_INT, peer, 5, world, &requests[0]);
    MPI_Mprobe(peer, 5, world, &message, MPI_STATUS_IGNORE); // MPI_Mprobe 2 0 0
    MPI_Mrecv(in, 99, MPI_INT, &message, MPI_STATUS_IGNORE); // MPI_Mrecv 2 0 56
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);

    MPI_Recv_init(in, 999, MPI_INT, peer, 1, world, &requests[0]); // MPI_Recv_init 2 0 0
    MPI_Send_init(out, 5, MPI_INT, peer, 1, world, &requests[1]); // MPI_Send_init 2 0 0
    for (int i = 0; i < 4; i++) {
        MPI_Startall(2, requests); // MPI_Startall 8 160 160
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    }
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);

    MPI_Datatype strided;
    MPI_Type_vector(4, 2, 5, MPI_INT, &strided);
    MPI_Type_commit(&strided);
    MPI_Sendrecv_replace(in, 2, strided, peer, 0, peer, 0, world, MPI_STATUS_IGNORE); // MPI_Sendrecv_replace 2 128 128
    MPI_Type_free(&strided);
}

static void call_collectives(void) {
    int counts[2] = {1, 3}, offsets[2] = {0, 16}, local_counts[2] = {counts[rank], counts[rank]};
    MPI_Datatype types[2] = {MPI_INT, MPI_INT};
    MPI_Request request;
    MPI_Barrier(world); // MPI_Barrier 2 0 0
    MPI_Bcast(in, 10, MPI_INT, 1, world); // MPI_Bcast 2 40 40
    MPI_Allreduce(MPI_IN_PLACE, in, 10, MPI_INT, MPI_SUM, world); // MPI_Allreduce 2 80 80
    MPI_Reduce(out, in, 10, MPI_INT, MPI_SUM, 0, world); // MPI_Reduce 2 80 40
    MPI_Gather(rank ? out : MPI_IN_PLACE, rank ? 2 : -1, rank ? MPI_INT : MPI_DATATYPE_NULL, in, 2, rank ? MPI_DATATYPE_NULL : MPI_INT, 0, world); // MPI_Gather 2 16 16
    MPI_Gatherv(out, counts[rank], MPI_INT, in, rank ? NULL : counts, rank ? NULL : offsets, MPI_INT, 0, world); // MPI_Gatherv 2 16 16
    MPI_Scatterv(out, rank ? NULL : counts, offsets, MPI_INT, in, counts[rank], MPI_INT, 0, world); // MPI_Scatterv 2 16 16
    MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, in, counts, offsets, MPI_INT, world); // MPI_Allgatherv 2 16 32
    MPI_Alltoall(out, 3, MPI_INT, in, 3, MPI_INT, world); // MPI_Alltoall 2 48 48
    MPI_Alltoallw(out, counts, offsets, types, in, local_counts, offsets, types, world); // MPI_Alltoallw 2 32 32
    MPI_Reduce_scatter(out, in, counts, MPI_INT, MPI_SUM, world); // MPI_Reduce_scatter 2 32 16
    MPI_Exscan(out, in, 2, MPI_INT, MPI_SUM, world); // MPI_Exscan 2 16 8
    MPI_Iallgather(out, 2, MPI_INT, in, 2, MPI_INT, world, &request); // MPI_Iallgather 2 16 32
    MPI_Wait(&request, MPI_STATUS_IGNORE);
#if MPI_VERSION >= 4
    MPI_Allreduce_c(out, in, 5, MPI_INT, MPI_SUM, world); // MPI 4: MPI_Allreduce 2 40 40
    MPI_Bcast_init(in, 6, MPI_INT, 0, world, MPI_INFO_NULL, &request);
    MPI_Start(&request); // MPI 4: MPI_Start 2 24 24
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Request_free(&request);
#endif
}

static void call_communicators(void) {
    MPI_Comm reversed, ring, self_comm, intercomm;
    MPI_Comm_split(world, 0, -rank, &reversed); // MPI_Comm_split 2 0 0
    if (rank == 0) MPI_Send(out, 1000, MPI_INT, 0, 0, reversed); // MPI_Send 1 4000 0
    if (rank == 1) MPI_Recv(in, 1000, MPI_INT, 1, 0, reversed, MPI_STATUS_IGNORE);
    MPI_Comm_free(&reversed);
    MPI_Cart_create(world, 1, (int[]){2}, (int[]){1}, 0, &ring); // MPI_Cart_create 2 0 0
    MPI_Neighbor_allgather(out, 3, MPI_INT, in, 3, MPI_INT, ring); // MPI_Neighbor_allgather 2 24 48
    MPI_Comm_free(&ring);
    MPI_Comm_split(world, rank, 0, &self_comm);
    MPI_Alltoall(out, 3, MPI_INT, in, 3, MPI_INT, self_comm); // MPI_Alltoall 2 24 24
    MPI_Intercomm_create(self_comm, 0, world, peer, 9, &intercomm);
    MPI_Bcast(in, 4, MPI_INT, rank ? 0 : MPI_ROOT, intercomm); // MPI_Bcast 2 16 16
}

static void call_one_sided(void) {
    MPI_Win window;
    int *memory;
    MPI_Win_allocate(4096, 4, MPI_INFO_NULL, world, &memory, &window); // MPI_Win_allocate 2 0 0
    MPI_Win_fence(0, window);
    MPI_Put(out, 8, MPI_INT, peer, 0, 8, MPI_INT, window); // MPI_Put 2 64 0
    MPI_Get(in, 4, MPI_INT, peer, 100, 4, MPI_INT, window); // MPI_Get 2 0 32
    MPI_Fetch_and_op(NULL, in + 10, MPI_INT, peer, 200, MPI_NO_OP, window); // MPI_Fetch_and_op 2 0 8
    MPI_Win_fence(0, window); // MPI_Win_fence 2 0 0
    MPI_Win_free(&window);
}

static void call_file_io(void) {
    MPI_File file;
    MPI_File_open(world, "shared.dat", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
    MPI_File_write_at_all(file, 400 * rank, out, 100, MPI_INT, MPI_STATUS_IGNORE); // MPI_File_write_at_all 2 800 0
    MPI_File_sync(file);
    MPI_Barrier(world);
    MPI_File_read_at(file, 600, in, 100, MPI_INT, MPI_STATUS_IGNORE); // MPI_File_read_at 2 0 400
    MPI_File_close(&file);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv); // MPI_Init 2 0 0
    world = MPI_COMM_WORLD;
    MPI_Comm_rank(world, &rank);
    peer = 1 - rank;
    call_point_to_point();
    call_collectives();
    call_communicators();
    call_one_sided();
    call_file_io();
    MPI_Finalize(); // MPI_Finalize 2 0 0
}
