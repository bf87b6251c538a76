/* On each of two ranks, a thread posts a wildcard receive that the main thread completes; then an OpenMP region. */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static MPI_Request request;
static int token;

static void *post_receive(void *unused) {
    MPI_Irecv(&token, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &request);
    return unused;
}

int main(int argc, char **argv) {
    int level, rank;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int tag = 0; tag < 5; tag++) {
        pthread_t thread;
        pthread_create(&thread, NULL, post_receive, NULL);
        pthread_join(thread, NULL);
        MPI_Send(&rank, 1, MPI_INT, 1 - rank, tag, MPI_COMM_WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
#pragma omp parallel num_threads(2)
    usleep(50000);
    FILE *file = fopen(rank ? "one.txt" : "zero.txt", "w");
    fwrite("done\n", 1, 5, file);
    fclose(file);
    MPI_Finalize();
}
