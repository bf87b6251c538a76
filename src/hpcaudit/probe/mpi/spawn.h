/* Makes the ranks of MPI_Comm_spawn start through the script of `hpcaudit prefix`.

   A spawned rank inherits the launcher's environment, not its parent's. Under `hpcaudit run` that has the probe in
   it. Under `prefix` it does not, so each command becomes the script, and the command becomes its first argument. */
#pragma once
#include "core/base.h"

struct spawn_arguments {
    int count; /* 0 if nothing was replaced */
    const char **commands;
    const char ***argument_lists;
};

/* These replace the arguments whose addresses they get, at the root only. Release the result after the call. */
struct spawn_arguments redirect_spawn(word *command, word *arguments, int root, word comm);
struct spawn_arguments redirect_spawn_multiple(int count, word *commands, word *argument_lists, int root, word comm);
void release_spawn_arguments(const struct spawn_arguments *spawn);
