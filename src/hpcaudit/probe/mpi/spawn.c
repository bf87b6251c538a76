#include "mpi/spawn.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/diagnostics.h"
#include "mpi/abi.h"

static bool is_root(int root, word comm) {
    int rank = -1;
    return normalize_handle(comm) != mpi.comm_null && QUERY_MPI(Comm_rank, comm, &rank) == 0 && rank == root;
}

/* Launchers search for a bare name by their own rules, and report a missing file in their own way. */
static bool can_redirect(const char *command) { return command && strchr(command, '/') && access(command, X_OK) == 0; }

static const char **prepend_argument(const char *first, const char *const *arguments) {
    size_t count = 0;
    while (arguments && arguments[count]) count++;
    const char **extended = calloc(count + 2, sizeof *extended);
    if (!extended) return NULL;
    extended[0] = first;
    if (count) memcpy(extended + 1, arguments, count * sizeof *extended);
    return extended;
}

void release_spawn_arguments(const struct spawn_arguments *spawn) {
    for (int i = 0; i < spawn->count; i++) free(spawn->argument_lists[i]);
    free(spawn->commands);
    free(spawn->argument_lists);
}

struct spawn_arguments redirect_spawn_multiple(int count, word *commands, word *argument_lists, int root, word comm) {
    PRESERVE_ERRNO;
    const char *script = getenv("HPCAUDIT_PREFIX");
    if (!script || !mpi.family || !is_root(root, comm) || count <= 0 || !*commands) return (struct spawn_arguments){0};
    const char *const *old_commands = (void *)*commands, *const *const *old_lists = (void *)*argument_lists;
    struct spawn_arguments spawn = {0, calloc(count, sizeof(char *)), calloc(count, sizeof(char **))};
    for (int i = 0; i < count && spawn.commands && spawn.argument_lists && can_redirect(script); i++, spawn.count++) {
        spawn.commands[i] = script;
        if (!can_redirect(old_commands[i])) break;
        if (!(spawn.argument_lists[i] = prepend_argument(old_commands[i], old_lists ? old_lists[i] : NULL))) break;
    }
    if (spawn.count < count) {
        SET_DIAGNOSTIC(spawn, "spawned ranks were not measured: under `hpcaudit prefix`, give MPI_Comm_spawn the path "
                              "of their program, as in ./worker");
        release_spawn_arguments(&spawn);
        return (struct spawn_arguments){0};
    }
    *commands = (word)spawn.commands;
    *argument_lists = (word)spawn.argument_lists;
    return spawn;
}

struct spawn_arguments redirect_spawn(word *command, word *arguments, int root, word comm) {
    word commands = (word)command, argument_lists = (word)arguments;
    struct spawn_arguments spawn = redirect_spawn_multiple(1, &commands, &argument_lists, root, comm);
    if (spawn.count) {
        *command = (word)spawn.commands[0];
        *arguments = (word)spawn.argument_lists[0];
    }
    return spawn;
}
