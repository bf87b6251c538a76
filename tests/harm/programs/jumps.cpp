// Leaves a wrapped call without returning from it, then makes calls from deeper frames than the abandoned wrapper's.
#define OMPI_SKIP_MPICXX
#include <fcntl.h>
#include <mpi.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/resource.h>
#include <ucontext.h>
#include <unistd.h>

#include "known_answer.h"

static sigjmp_buf jump_buffer;
static ucontext_t saved_context;

static void throw_error(MPI_Comm *, int *code, ...) { throw *code; }
static void jump_out(MPI_Comm *, int *, ...) { longjmp(jump_buffer, 1); }
static void switch_context(MPI_Comm *, int *, ...) { setcontext(&saved_context); }

__attribute__((noinline)) static double run_solver(int rank) {
    volatile char workspace[8192];
    double work_s = workspace[0] = 0;
    for (int step = 0; step < 10; step++) {
        work_s += spin(rank ? 0.004 : 0.016);
        MPI_Allreduce(MPI_IN_PLACE, &step, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    }
    return work_s;
}

static void send_to_missing_rank(MPI_Comm_errhandler_function *function) {
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(function, &handler);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
    MPI_Send(&handler, 1, MPI_BYTE, 999, 0, MPI_COMM_WORLD);
    CHECK(false);
}

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (MODE("exception")) try {
        send_to_missing_rank(throw_error);
    } catch (int) {
    }
    if (MODE("longjmp") && !sigsetjmp(jump_buffer, 0)) send_to_missing_rank(jump_out);
    if (MODE("setcontext")) {
        static volatile int pass_count;
        getcontext(&saved_context);
        if (pass_count++ == 0) send_to_missing_rank(switch_context);
    }
    if (MODE("signal") && !sigsetjmp(jump_buffer, 1)) {
        rlimit limit = {1 << 30, 1 << 30};
        setrlimit(RLIMIT_FSIZE, &limit);
        signal(SIGXFSZ, [](int) { siglongjmp(jump_buffer, 1); });
        CHECK(pwrite(creat("too-large", 0600), "x", 1, 1 << 30) > 0 && false);
    }
    printf("%f\n", run_solver(rank));
    MPI_Finalize();
}
