/* Two ranks with a known wait pattern. Usage: patterns NAME STEPS MILLISECONDS

   Each rank prints the intervals that it achieved, as "RANK NAME START_MS END_MS", so that a test can compute the
   expected results even if the machine is busy. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static struct interval {
    const char *name;
    double start_ms, end_ms;
} intervals[1000], *next_interval = intervals;

static double read_clock_ms(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

#define TIMED(function, ...)                                                           \
    (*next_interval = (struct interval){#function, read_clock_ms()}, function(__VA_ARGS__), \
     next_interval++->end_ms = read_clock_ms())

/* Spins until a deadline, so that preemption changes the duration as little as possible. */
#define DEFINE_WORK(name)                                                            \
    __attribute__((noipa)) void name(double duration_ms) {                           \
        for (double end_ms = read_clock_ms() + duration_ms; read_clock_ms() < end_ms;) \
            for (volatile int i = 0; i < 1000; i++) continue;                        \
    }
DEFINE_WORK(first) DEFINE_WORK(second) DEFINE_WORK(uneven_work) DEFINE_WORK(common)

__attribute__((noipa)) void sleep_ms(double duration_ms) {
    usleep(duration_ms * 1000);
    __asm__ volatile(""); /* prevents a tail call */
}

int main(int argc, char **argv) {
    int rank, token = 0, sum, is_complete;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    double duration_ms = atof(argv[3]);
#define IS_PATTERN(name) (strcmp(argv[1], name) == 0)
#define SEND(function) TIMED(function, &token, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD)
#define RECEIVE() TIMED(MPI_Recv, &token, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
    for (int step = 0; step < atoi(argv[2]); step++) {
        if (IS_PATTERN("turns")) {
            if (rank == 0) TIMED(first, duration_ms), SEND(MPI_Send), RECEIVE();
            if (rank == 1) RECEIVE(), TIMED(second, duration_ms), SEND(MPI_Send);
        } else if (IS_PATTERN("pipeline")) {
            if (rank == 0) TIMED(first, duration_ms), SEND(MPI_Send);
            if (rank == 1) RECEIVE(), TIMED(second, duration_ms);
        } else if (IS_PATTERN("late_receiver")) {
            if (rank == 0) SEND(MPI_Ssend);
            if (rank == 1) TIMED(uneven_work, duration_ms), RECEIVE();
        } else if (IS_PATTERN("polling") && rank == 0) {
            uneven_work(duration_ms), SEND(MPI_Send);
        } else if (IS_PATTERN("polling")) {
            MPI_Request request;
            MPI_Irecv(&token, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, &request);
            do MPI_Test(&request, &is_complete, MPI_STATUS_IGNORE);
            while (!is_complete);
        } else {
            if (IS_PATTERN("sleeper")) TIMED(sleep_ms, duration_ms * rank);
            else TIMED(uneven_work, duration_ms * rank);
            TIMED(common, duration_ms);
            TIMED(MPI_Allreduce, &token, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        }
    }
    if (IS_PATTERN("killed") && rank == 1) raise(SIGKILL);
    if (IS_PATTERN("killed")) RECEIVE();
    MPI_Finalize();
    for (struct interval *interval = intervals; interval < next_interval; interval++)
        dprintf(1, "%d %s %.4f %.4f\n", rank, interval->name, interval->start_ms, interval->end_ms);
}
