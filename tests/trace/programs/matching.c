/* Every way to send and receive, on four ranks. Each message carries its own_rank length, which no other message has,
   and its receiver prints it with the line that posted the receive; so a trace's pairs can be checked one by one. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { BUFFER_LENGTH = 4000 };
static int rank, size, serial, messages[64][BUFFER_LENGTH], receive_buffers[8][BUFFER_LENGTH];

static int prepare_next_message(void) {
    int length = 4 * ++serial + rank;
    messages[serial % 64][0] = length;
    return length;
}
#define SEND(function, peer, tag, comm, ...)                                        \
    do {                                                                       \
        int length = prepare_next_message();                                            \
        function(messages[serial % 64], length, MPI_INT, peer, tag, comm, ##__VA_ARGS__); \
    } while (0)
#define POST(function, buffer, peer, tag, comm, last) (lines[buffer] = __LINE__, function(receive_buffers[buffer], BUFFER_LENGTH, MPI_INT, peer, tag, comm, last))
static int lines[8];

static void print_receipt(int buffer) {
    dprintf(1, "received %d %d %d\n", rank, lines[buffer], 4 * receive_buffers[buffer][0]);
}

static void exchange_in_ring(MPI_Comm comm) {
    int own_rank, count;
    MPI_Request request;
    MPI_Comm_rank(comm, &own_rank);
    MPI_Comm_size(comm, &count);
    SEND(MPI_Isend, (own_rank + 1) % count, 0, comm, &request);
    POST(MPI_Recv, 0, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, MPI_STATUS_IGNORE), print_receipt(0);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Allreduce(&own_rank, &count, 1, MPI_INT, MPI_SUM, comm);
    MPI_Bcast(&own_rank, 1, MPI_INT, 1, comm);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm world = MPI_COMM_WORLD, duplicate, nonblocking_duplicate, half, reversed, inter, merged, grouped;
    MPI_Comm_rank(world, &rank);
    MPI_Comm_size(world, &size);
    int right = (rank + 1) % size, left = (rank + size - 1) % size, index, flag;
    MPI_Request requests[8];

    /* The same peers and tags on two communicators, and two tags on one, received in the other order. */
    MPI_Comm_dup(world, &duplicate);
    MPI_Comm_idup(world, &nonblocking_duplicate, requests);
    MPI_Wait(requests, MPI_STATUS_IGNORE);
    SEND(MPI_Isend, right, 1, duplicate, requests + 4);
    SEND(MPI_Isend, right, 1, nonblocking_duplicate, requests + 5);
    SEND(MPI_Issend, right, 2, duplicate, requests + 6);
    SEND(MPI_Isend, right, 1, duplicate, requests + 7);
    POST(MPI_Irecv, 0, left, 2, duplicate, requests);
    POST(MPI_Irecv, 1, MPI_ANY_SOURCE, 1, nonblocking_duplicate, requests + 1);
    POST(MPI_Irecv, 2, left, MPI_ANY_TAG, duplicate, requests + 2);
    POST(MPI_Irecv, 3, left, 1, duplicate, requests + 3);
    MPI_Wait(requests + 3, MPI_STATUS_IGNORE), print_receipt(3);
    for (int i = 0; i < 3; i++) MPI_Waitany(3, requests, &index, MPI_STATUS_IGNORE), print_receipt(index);
    do MPI_Testall(4, requests + 4, &flag, MPI_STATUSES_IGNORE);
    while (!flag);

    /* Neither a cancelled receive nor MPI_PROC_NULL counts as a message of its channel. */
    POST(MPI_Irecv, 0, left, 3, world, requests);
    MPI_Cancel(requests);
    MPI_Wait(requests, MPI_STATUS_IGNORE);
    MPI_Barrier(world);
    SEND(MPI_Send, MPI_PROC_NULL, 3, world);
    POST(MPI_Recv, 0, MPI_PROC_NULL, 3, world, MPI_STATUS_IGNORE);
    SEND(MPI_Isend, right, 3, world, requests);
    MPI_Request_free(requests);
    MPI_Probe(MPI_ANY_SOURCE, 3, world, MPI_STATUS_IGNORE);
    POST(MPI_Recv, 0, left, 3, world, MPI_STATUS_IGNORE), print_receipt(0);

    /* Persistent requests that outlive their communicator. */
    SEND(MPI_Send_init, right, 4, duplicate, requests);
    POST(MPI_Recv_init, 0, MPI_ANY_SOURCE, 4, duplicate, requests + 1);
    MPI_Comm_free(&duplicate);
    for (int i = 0; i < 3; i++) lines[0] = __LINE__, MPI_Startall(2, requests), MPI_Waitall(2, requests, MPI_STATUSES_IGNORE), print_receipt(0);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);

    MPI_Message message;
    SEND(MPI_Isend, right, 5, world, requests);
    lines[0] = __LINE__, MPI_Mprobe(MPI_ANY_SOURCE, 5, world, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv(receive_buffers[0], BUFFER_LENGTH, MPI_INT, &message, MPI_STATUS_IGNORE), print_receipt(0);
    MPI_Wait(requests, MPI_STATUS_IGNORE);
    int length = prepare_next_message(), *out = messages[serial % 64];
    lines[0] = __LINE__, MPI_Sendrecv(out, length, MPI_INT, right, 6, receive_buffers[0], BUFFER_LENGTH, MPI_INT, left, 6, world, MPI_STATUS_IGNORE);
    print_receipt(0);

    MPI_Comm_split(world, rank % 2, -rank, &half);
    exchange_in_ring(half);
    MPI_Comm_split(world, 0, -rank, &reversed);
    exchange_in_ring(reversed);
    MPI_Intercomm_create(half, 0, world, rank % 2 ? 2 : 3, 9, &inter);
    SEND(MPI_Isend, rank / 2, 0, inter, requests);
    POST(MPI_Irecv, 0, MPI_ANY_SOURCE, 0, inter, requests + 1);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE), print_receipt(0);
    MPI_Ibarrier(inter, requests);
    MPI_Wait(requests, MPI_STATUS_IGNORE);
    MPI_Intercomm_merge(inter, rank % 2, &merged);
    exchange_in_ring(merged);

    MPI_Group world_group, subgroup;
    MPI_Comm_group(world, &world_group);
    MPI_Group_incl(world_group, 3, (int[]){3, 0, 1}, &subgroup);
    for (int i = 0; i < 2 && rank != 2; i++) MPI_Comm_create_group(world, subgroup, 0, &grouped), exchange_in_ring(grouped);
    MPI_Comm_split(world, rank ? 0 : MPI_UNDEFINED, 0, &grouped);
    if (rank) exchange_in_ring(grouped);

    MPI_Win window;
    MPI_Win_create(receive_buffers, sizeof receive_buffers, 1, MPI_INFO_NULL, reversed, &window);
    MPI_Win_fence(0, window);
    MPI_Win_fence(0, window);
    MPI_Win_free(&window);

    MPI_File file;
    MPI_File_open(reversed, "matching.dat", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    MPI_File_write_at_all(file, 4 * rank, &rank, 1, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
#if MPI_VERSION >= 4
    MPI_Barrier_init(world, MPI_INFO_NULL, requests);
    MPI_Allreduce_init(&rank, &index, 1, MPI_INT, MPI_SUM, world, MPI_INFO_NULL, requests + 1);
    for (int i = 0; i < 2; i++) MPI_Startall(2, requests), MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
#endif
    MPI_Finalize();
}
