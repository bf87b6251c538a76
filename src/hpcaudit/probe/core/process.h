/* The process's life cycle: whether it is recorded, and what happens at its start, at a fork and at its exit. */
#pragma once
#include <sys/types.h>

#include "core/base.h"

extern struct process {
    bool is_initialized, is_recorded, has_forked;
    /* Neither the command nor a rank. Most such processes are short, so they postpone the costly parts of the start. */
    bool is_auxiliary;
    pid_t id;
    uint64_t start_unix_ns;
    char output_directory[4096];
    char host[256];
    char program[4096];
    char command[4096]; /* the arguments, each NUL-terminated */
    size_t command_bytes;
    long launcher_rank, launcher_size; /* -1 without a known launcher */
    int mpi_state, mpi_rank, mpi_size; /* set by the MPI source; see enum mpi_state */
} process;

void process_start_once(void);
/* False in a vfork child too, which shares its parent's memory. */
bool process_is_recorded(void);
/* `exit_reason` is "exit", "exec" or "abort". Safe in a signal handler. */
void process_write_final_summary(const char *exit_reason);
/* The value of an environment variable, or `fallback` if it is unset or not an integer. */
long get_env_long(const char *name, long fallback);
