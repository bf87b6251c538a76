/* Usage: claim_launch ROOT. The script of `hpcaudit prefix` runs this once in each rank.

   Prints the directory ROOT/launch-NAME-NUMBER into which the rank's launch is recorded. All ranks of a launch derive
   the same NAME. If a launcher reuses an ID, each rank finds its claim file taken, and goes on to the next NUMBER. */
#include <ctype.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

/* A program is built from one translation unit. */
#include "core/base.c"
#include "core/launch_identity.c"

static void format_launch_name(const struct launch_identity *identity, char *name, size_t capacity) {
    const struct launch *launch = identity->launches;
    if (!identity->launch_count) {
        snprintf(name, capacity, "direct");
        return;
    }
    snprintf(name, capacity, "%s%s-%s-n%ld", identity->is_spawned ? "spawned-" : "", launch->launcher, launch->id,
             MAX(identity->size, 0));
    for (char *character = name; *character; character++)
        if (!isalnum((unsigned char)*character) && *character != '.') *character = '-';
}

static void create_directories(char *path) {
    if (mkdir(path, 0777) == 0 || errno != ENOENT) return;
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = 0;
        mkdir(path, 0777);
    }
    mkdir(path, 0777);
}

/* Returns false if `directory` belongs to an earlier launch. After any other failure, the program runs unrecorded. */
static bool claim_directory(char *directory, const struct launch_identity *identity) {
    char path[PATH_MAX + 32];
    snprintf(path, sizeof path, "%s/packed", directory); /* packing deletes the claim files */
    if (access(path, F_OK) == 0) return false;
    create_directories(directory);
    /* Hydra gives concurrent spawns one ID, and their ranks would race for the claims. They share a directory instead,
       in which the report separates them by their process IDs. */
    if (identity->is_spawned && strcmp(identity->launches[0].launcher, "hydra") == 0) return true;
    snprintf(path, sizeof path, "%s/.claim-%ld", directory, MAX(identity->rank, 0));
    return open(path, O_WRONLY | O_CREAT | O_EXCL, 0666) >= 0 || errno != EEXIST;
}

int main(int argument_count, char **arguments) {
    if (argument_count != 2) return 2;
    struct launch_identity identity;
    read_launch_identity(&identity);
    char name[LAUNCH_ID_BYTES + 64], directory[PATH_MAX];
    format_launch_name(&identity, name, sizeof name);
    for (int number = 1;; number++) {
        int length = snprintf(directory, sizeof directory, "%s/launch-%s-%d", arguments[1], name, number);
        if (length >= (int)sizeof directory) return 1;
        if (claim_directory(directory, &identity)) return puts(directory) == EOF;
    }
}
