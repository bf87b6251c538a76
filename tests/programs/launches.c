/* Usage: launches BARRIER_COUNT [spawn | spawn_multiple | spawn_by_name | sessions]

   The barrier count identifies a launch. Each rank that spawns starts two workers, whose count is 100 plus its rank. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static MPI_Comm spawn_workers(char *program, const char *mode) {
    int rank;
    char barrier_count[16], *arguments[] = {barrier_count, NULL};
    MPI_Comm workers;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    sprintf(barrier_count, "%d", 100 + rank);
    if (strcmp(mode, "spawn_by_name") == 0) program = strrchr(program, '/') + 1;
    if (strcmp(mode, "spawn_multiple") == 0)
        MPI_Comm_spawn_multiple(2, (char *[]){program, program}, (char **[]){arguments, arguments}, (int[]){1, 1},
                                (MPI_Info[]){MPI_INFO_NULL, MPI_INFO_NULL}, 0, MPI_COMM_SELF, &workers,
                                MPI_ERRCODES_IGNORE);
    else
        MPI_Comm_spawn(program, arguments, 2, MPI_INFO_NULL, 0, MPI_COMM_SELF, &workers, MPI_ERRCODES_IGNORE);
    return workers;
}

#ifdef MPI_SESSION_NULL
/* The communicator reverses the ranks of mpi://WORLD. Its rank 0 sends 8 bytes in each step. */
static int run_session(int step_count) {
    MPI_Session session;
    MPI_Group world_group;
    MPI_Comm comm;
    int rank;
    double value = 0;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &world_group);
    MPI_Comm_create_from_group(world_group, "world", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Comm_rank(comm, &rank);
    MPI_Comm reversed;
    MPI_Comm_split(comm, 0, -rank, &reversed);
    for (int step = 0; step < step_count; step++) {
        if (rank == 1) MPI_Send(&value, 1, MPI_DOUBLE, 1, 0, reversed);
        if (rank == 0) MPI_Recv(&value, 1, MPI_DOUBLE, 0, 0, reversed, MPI_STATUS_IGNORE);
        MPI_Barrier(comm);
    }
    MPI_Comm_free(&reversed);
    MPI_Comm_free(&comm);
    MPI_Group_free(&world_group);
    return MPI_Session_finalize(&session);
}
#endif

int main(int argc, char **argv) {
    const char *mode = argc > 2 ? argv[2] : "";
#ifdef MPI_SESSION_NULL
    if (strcmp(mode, "sessions") == 0) return run_session(atoi(argv[1]));
#endif
    MPI_Comm intercomm;
    MPI_Init(&argc, &argv);
    MPI_Comm_get_parent(&intercomm);
    if (strstr(mode, "spawn")) intercomm = spawn_workers(argv[0], mode);
    for (int i = 0; i < atoi(argv[1]); i++) MPI_Barrier(MPI_COMM_WORLD);
    if (intercomm != MPI_COMM_NULL) MPI_Comm_disconnect(&intercomm);
    MPI_Finalize();
}
