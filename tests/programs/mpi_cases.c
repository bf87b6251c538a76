/* Two ranks that end, pause or use threads in the way that the argument names. */
#include <dlfcn.h>
#include <mpi.h>
#include <pthread.h>
#include <signal.h>

#include "known_answer.h"

static int rank;

static void *exchange_messages(void *argument) {
    int tag = (int)(long)argument, out[8] = {0}, in[8];
    for (int i = 0; i < 60; i++) {
        MPI_Request requests[2];
        MPI_Irecv(in, 8, MPI_INT, 1 - rank, tag, MPI_COMM_WORLD, &requests[0]);
        MPI_Isend(out, tag, MPI_INT, 1 - rank, tag, MPI_COMM_WORLD, &requests[1]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    }
    return NULL;
}

int main(int argc, char **argv) {
    if (MODE("dlsym")) {
        ((int (*)(void *, void *))dlsym(NULL, "MPI_Init"))(NULL, NULL);
        return ((int (*)(void))dlsym(NULL, "MPI_Finalize"))();
    }
    MPI_Init_thread(&argc, &argv, MODE("threads") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &rank);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int i = 0; i < 7; i++) MPI_Barrier(MPI_COMM_WORLD);
    if (MODE("threads")) {
        pthread_t threads[3];
        for (long i = 0; i < 3; i++) pthread_create(&threads[i], NULL, exchange_messages, (void *)(i + 1));
        for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    }
    if (MODE("pause")) {
        MPI_Pcontrol(0);
        spin(0.3 * rank);
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Pcontrol(1);
        spin(0.1);
    }
    if (MODE("many")) {
        static MPI_Request requests[20000];
        static int in[20000];
        for (int i = 0; i < 20000; i++) MPI_Irecv(in + i, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, requests + i);
        MPI_Barrier(MPI_COMM_WORLD);
        for (int i = 0; i < 20000; i++) MPI_Send(&rank, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD);
        MPI_Waitall(20000, requests, MPI_STATUSES_IGNORE);
    }
    if (MODE("abort") || MODE("exit")) spin(0.05);
    if (MODE("abort") && rank == 1) MPI_Abort(MPI_COMM_WORLD, 7);
    if (MODE("exit")) return 0;
    if (MODE("crash")) spin(1.3), raise(rank ? SIGSEGV : SIGKILL);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
}
