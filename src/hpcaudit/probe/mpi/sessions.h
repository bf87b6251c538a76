/* MPI's sessions model. Without MPI_Init, ranks are those of the process set mpi://WORLD, and the analysis window
   runs from the creation of the first communicator, where libraries connect, to the last MPI_Session_finalize. */
#pragma once
#include "core/base.h"

/* `session` is the address of the handle. */
void mpi_after_session_init(word session);
void mpi_after_create_from_group(void);
void mpi_before_session_finalize(word session);
void mpi_after_session_finalize(void);

/* Returns a new group of mpi://WORLD, or 0 if no session is open. */
word create_session_world_group(void);
