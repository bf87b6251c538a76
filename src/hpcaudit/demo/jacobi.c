/* Solves Laplace's equation on a square by Jacobi's method, with the rows divided among the ranks.
 *
 * The injected load imbalance: rank 0 gets three times as many rows as each of the others.
 * With the argument `balanced`, all ranks get the same number. */
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NOINLINE static __attribute__((noinline))

enum { SIDE = 600, STEPS = 3000, STEPS_PER_CHECK = 50 };
typedef double Row[SIDE + 2];

static int rank, rank_count;

static int get_first_row(int owner_rank, int extra_weight) {
    return owner_rank == 0 ? 0 : (int)((long)SIDE * (owner_rank + extra_weight) / (rank_count + extra_weight));
}

NOINLINE void exchange_halos(Row *grid, int rows) {
    int above = rank > 0 ? rank - 1 : MPI_PROC_NULL;
    int below = rank + 1 < rank_count ? rank + 1 : MPI_PROC_NULL;
    MPI_Request requests[4];
    MPI_Status statuses[4];
    MPI_Irecv(grid[0], SIDE + 2, MPI_DOUBLE, above, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Irecv(grid[rows + 1], SIDE + 2, MPI_DOUBLE, below, 0, MPI_COMM_WORLD, &requests[1]);
    MPI_Isend(grid[1], SIDE + 2, MPI_DOUBLE, above, 0, MPI_COMM_WORLD, &requests[2]);
    MPI_Isend(grid[rows], SIDE + 2, MPI_DOUBLE, below, 0, MPI_COMM_WORLD, &requests[3]);
    MPI_Waitall(4, requests, statuses);
}

NOINLINE void relax(Row *next, Row *grid, int rows) {
    for (int i = 1; i <= rows; i++)
        for (int j = 1; j <= SIDE; j++)
            next[i][j] = 0.25 * (grid[i - 1][j] + grid[i + 1][j] + grid[i][j - 1] + grid[i][j + 1]);
}

NOINLINE double compute_residual(Row *next, Row *grid, int rows) {
    double sum = 0;
    for (int i = 1; i <= rows; i++)
        for (int j = 1; j <= SIDE; j++)
            sum += (next[i][j] - grid[i][j]) * (next[i][j] - grid[i][j]);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return sqrt(sum);
}

/* The left edge is hot. Initialising to 1 instead of 0 avoids slow subnormal numbers. */
static Row *allocate_grid(int rows) {
    Row *grid = malloc((rows + 2) * sizeof(Row));
    for (int i = 0; i < rows + 2; i++)
        for (int j = 0; j < SIDE + 2; j++)
            grid[i][j] = j == 0 ? 100 : 1;
    return grid;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &rank_count);
    int extra_weight = argc > 1 && strcmp(argv[1], "balanced") == 0 ? 0 : 2;
    int rows = get_first_row(rank + 1, extra_weight) - get_first_row(rank, extra_weight);
    Row *grid = allocate_grid(rows), *next = allocate_grid(rows);

    double residual = 0, start_s = MPI_Wtime();
    for (int step = 1; step <= STEPS; step++) {
        exchange_halos(grid, rows);
        relax(next, grid, rows);
        if (step % STEPS_PER_CHECK == 0)
            residual = compute_residual(next, grid, rows);
        Row *old = grid;
        grid = next;
        next = old;
    }
    if (rank == 0)
        printf("residual %.6g, %.1f steps per second\n", residual, STEPS / (MPI_Wtime() - start_s));
    free(grid);
    free(next);
    MPI_Finalize();
    return 0;
}
