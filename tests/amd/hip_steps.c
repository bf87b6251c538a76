/* Imitates an MPI program whose rank r waits 30 + 60 r ms for a kernel in each of 4 steps. For each step, it prints
   the CLOCK_BOOTTIME timestamps that rocprofv3 would record: "RANK PID LAUNCH_NS END_NS". Step 0 precedes MPI_Init. */
#include <mpi.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum { STEP_COUNT = 5 };

static long read_boot_clock_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_BOOTTIME, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

int main(int argc, char **argv) {
    int rank = 0, sum;
    long launch_ns[STEP_COUNT], end_ns[STEP_COUNT];
    for (int step = 0; step < STEP_COUNT; step++) {
        launch_ns[step] = read_boot_clock_ns();
        usleep(30000 + 60000 * rank);
        end_ns[step] = read_boot_clock_ns();
        if (step == 0) {
            MPI_Init(&argc, &argv);
            MPI_Comm_rank(MPI_COMM_WORLD, &rank);
        }
        MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    }
    MPI_Finalize();
    for (int step = 0; step < STEP_COUNT; step++) dprintf(1, "%d %d %ld %ld\n", rank, getpid(), launch_ns[step], end_ns[step]);
}
