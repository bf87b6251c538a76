/* Rank 0 sends numbered messages, at most 50 ahead of rank 1; the length of the n-th is n % 251.
   Rank 1 also polls, so that its trace fills sooner. Usage: stream MESSAGES [MICROSECONDS_BETWEEN [FILE_LIMIT]] */
#include <hpcaudit.h>
#include <mpi.h>
#include <stdlib.h>
#include <sys/resource.h>

int main(int argc, char **argv) {
    int rank, flag;
    char buffer[251] = {0};
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (argc > 3) setrlimit(RLIMIT_FSIZE, &(struct rlimit){atoi(argv[3]), atoi(argv[3])});
    for (int n = 0, count = atoi(argv[1]); n < count; n++) {
        if (n == count / 10 * 6) hpcaudit_start("middle");
        if (n == count / 10 * 7) hpcaudit_stop("middle");
        for (double end = MPI_Wtime() + (argc > 2 ? atoi(argv[2]) / 1e6 : 0); MPI_Wtime() < end;) continue;
        if (rank == 0) MPI_Send(buffer, n % 251, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
        if (rank == 1) MPI_Iprobe(0, 1, MPI_COMM_WORLD, &flag, MPI_STATUS_IGNORE);
        /* The source line of a receive identifies the empty messages. */
        if (rank == 1 && n % 251) MPI_Recv(buffer, 251, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        else if (rank == 1) MPI_Recv(buffer, 0, MPI_BYTE, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (n % 50 == 49) MPI_Barrier(MPI_COMM_WORLD);
    }
    MPI_Finalize();
}
