/* Runs and times one command repeatedly, for execution/spawner.py.
 *
 * Usage: spawner TIMEOUT_S STDIN_PATH STDOUT_FD STDERR_FD PROGRAM ARGV0 [ARGUMENT...]
 *
 * Each byte on stdin requests a batch of up to that many runs, and each run yields a `struct reply` on stdout.
 * This is C because ru_maxrss includes the memory that a process had before exec: a child forked from Python would
 * report the interpreter's memory instead of a small program's.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define NS_PER_S INT64_C(1000000000)
#define EXIT_TIMEOUT_NS (NS_PER_S / 4) /* for processes that exit just after the program, such as Open MPI's daemon */
#define SIGTERM_TIMEOUT_NS (2 * NS_PER_S)  /* for mpirun and srun to forward SIGTERM to other hosts */
#define MAX_KILL_PASSES 100          /* bounds the wait for a process that is stuck in the kernel */
#define BATCH_NS (NS_PER_S / 100)
#define MAX_BATCH_RUNS 32 /* this many replies fit into one atomic write to a pipe */
#define OUTPUT_CHECK_NS (NS_PER_S / 2)
#define MAX_OUTPUT_BYTES 256000000

struct reply {
    int64_t wall_ns, user_ns, system_ns, peak_bytes;
    int64_t wait_status, exec_errno, timed_out, left_processes, lost_output;
};

struct command {
    int64_t timeout_ns;
    int stdout_fd, stderr_fd;
    const char *stdin_path, *program;
    char **argv;
};

static sigset_t awaited_signals, original_mask;
static bool received_sigterm;

static int64_t read_clock_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * NS_PER_S + now.tv_nsec;
}

static int64_t convert_timeval_to_ns(struct timeval time)
{
    return time.tv_sec * NS_PER_S + time.tv_usec * 1000;
}

/* Waits for SIGCHLD or SIGTERM. Returns false once `deadline_ns` has passed. */
static bool await_signal(int64_t deadline_ns)
{
    int64_t remaining_ns = deadline_ns - read_clock_ns();
    if (remaining_ns <= 0)
        return false;
    struct timespec timeout = {remaining_ns / NS_PER_S, remaining_ns % NS_PER_S};
    int received = sigtimedwait(&awaited_signals, NULL, &timeout);
    if (received > 0 && received != SIGCHLD)
        received_sigterm = true;
    return true;
}

/* Returns whether all children exited within `timeout_ns`. As a subreaper, we then have no descendants either. */
static bool reap_children(int64_t timeout_ns)
{
    int64_t deadline_ns = read_clock_ns() + timeout_ns;
    for (;;) {
        pid_t reaped = waitpid(-1, NULL, WNOHANG);
        if (reaped < 0)
            return true;
        if (reaped == 0 && !await_signal(deadline_ns))
            return false;
    }
}

static pid_t read_parent_pid(pid_t process)
{
    char path[32], line[256];
    snprintf(path, sizeof path, "/proc/%d/stat", process);
    FILE *file = fopen(path, "r");
    if (!file)
        return 0;
    line[fread(line, 1, sizeof line - 1, file)] = '\0';
    fclose(file);
    const char *end_of_name = strrchr(line, ')');
    pid_t parent = 0;
    if (end_of_name)
        sscanf(end_of_name, ") %*c %d", &parent);
    return parent;
}

/* Signals the process group of each child. Reparented orphans are children too, even if they called setsid. */
static void signal_children(int signal_number)
{
    DIR *processes = opendir("/proc");
    if (!processes)
        return;
    pid_t last_group = 0;
    for (struct dirent *entry; (entry = readdir(processes));) {
        pid_t process = atoi(entry->d_name);
        if (process <= 0 || read_parent_pid(process) != getpid())
            continue;
        pid_t group = getpgid(process);
        if (group <= 1 || group == getpgrp())
            kill(process, signal_number);
        else if (group != last_group)
            kill(-group, signal_number);
        last_group = group;
    }
    closedir(processes);
}

static void kill_descendants(void)
{
    signal_children(SIGTERM);
    bool have_all_exited = reap_children(SIGTERM_TIMEOUT_NS);
    for (int pass = 0; !have_all_exited && pass < MAX_KILL_PASSES; pass++) {
        signal_children(SIGKILL);
        have_all_exited = reap_children(NS_PER_S / 20);
    }
}

static pid_t start_command(const struct command *command, volatile int64_t *exec_errno)
{
    pid_t child = vfork();
    if (child == 0) {
        setpgid(0, 0);
        dup2(command->stdout_fd, STDOUT_FILENO);
        dup2(command->stderr_fd, STDERR_FILENO);
        sigprocmask(SIG_SETMASK, &original_mask, NULL);
        close(STDIN_FILENO);
        /* Opened for each run, so that each reads it from the start. */
        if (open(command->stdin_path, O_RDONLY) == STDIN_FILENO)
            execvp(command->program, command->argv);
        *exec_errno = errno; /* a vfork child shares our memory */
        _exit(127);
    }
    if (child < 0)
        *exec_errno = errno;
    return child;
}

static void truncate_file(int fd)
{
    if (lseek(fd, 0, SEEK_END) > 0 && ftruncate(fd, 0) == 0)
        lseek(fd, 0, SEEK_SET);
}

/* Keeps unbounded output from filling the disk. Returns whether output was discarded. */
static bool limit_output(int fd)
{
    struct stat file;
    bool is_too_large = fstat(fd, &file) == 0 && file.st_size > MAX_OUTPUT_BYTES;
    if (is_too_large)
        truncate_file(fd);
    return is_too_large;
}

static struct reply time_command(const struct command *command)
{
    struct reply reply = {0};
    struct rusage usage = {0};
    int status = 0;
    truncate_file(command->stdout_fd);
    truncate_file(command->stderr_fd);

    int64_t start_ns = read_clock_ns();
    pid_t child = start_command(command, &reply.exec_errno);
    if (child < 0)
        return reply;
    bool has_exited = false;
    while (!has_exited && !received_sigterm && reply.wall_ns < command->timeout_ns) {
        int64_t remaining_ns = command->timeout_ns - reply.wall_ns;
        await_signal(start_ns + reply.wall_ns + (remaining_ns < OUTPUT_CHECK_NS ? remaining_ns : OUTPUT_CHECK_NS));
        has_exited = wait4(child, &status, WNOHANG, &usage) == child;
        reply.wall_ns = read_clock_ns() - start_ns;
        reply.lost_output |= limit_output(command->stdout_fd);
        reply.lost_output |= limit_output(command->stderr_fd);
    }

    reply.user_ns = convert_timeval_to_ns(usage.ru_utime);
    reply.system_ns = convert_timeval_to_ns(usage.ru_stime);
    reply.peak_bytes = usage.ru_maxrss * INT64_C(1024);
    reply.wait_status = status;
    reply.timed_out = !has_exited;
    reply.left_processes = has_exited && !reap_children(EXIT_TIMEOUT_NS);
    if (reply.timed_out || reply.left_processes)
        kill_descendants();
    return reply;
}

/* Runs the command until it fails, `max_runs` are done or BATCH_NS have passed. Returns the number of runs. */
static int run_batch(const struct command *command, int max_runs, struct reply replies[MAX_BATCH_RUNS])
{
    int64_t end_ns = read_clock_ns() + BATCH_NS;
    for (int count = 1;; count++) {
        struct reply reply = replies[count - 1] = time_command(command);
        bool has_failed = reply.wait_status || reply.exec_errno || reply.timed_out;
        if (has_failed || count >= max_runs || count == MAX_BATCH_RUNS || read_clock_ns() >= end_ns)
            return count;
    }
}

int main(int argc, char **argv)
{
    if (argc < 7)
        return 2;
    struct command command = {
        .timeout_ns = (int64_t)(atof(argv[1]) * NS_PER_S),
        .stdin_path = argv[2],
        .stdout_fd = atoi(argv[3]),
        .stderr_fd = atoi(argv[4]),
        .program = argv[5],
        .argv = argv + 6,
    };
    fcntl(command.stdout_fd, F_SETFD, FD_CLOEXEC);
    fcntl(command.stderr_fd, F_SETFD, FD_CLOEXEC);

    /* The command's LD_PRELOAD is passed under another name, so that it does not apply to this process. */
    const char *preload = getenv("HPCAUDIT_COMMAND_PRELOAD");
    if (preload) {
        setenv("LD_PRELOAD", preload, 1);
        unsetenv("HPCAUDIT_COMMAND_PRELOAD");
    }

    /* The probe recognises the command, as opposed to a script's utilities, by its parent's PID. */
    if (getenv("HPCAUDIT_PARENT")) {
        char pid_text[16];
        snprintf(pid_text, sizeof pid_text, "%d", getpid());
        setenv("HPCAUDIT_PARENT", pid_text, 1);
    }

    signal(SIGCHLD, SIG_DFL);
    sigemptyset(&awaited_signals);
    sigaddset(&awaited_signals, SIGCHLD);
    sigaddset(&awaited_signals, SIGTERM);
    sigprocmask(SIG_BLOCK, &awaited_signals, &original_mask);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    prctl(PR_SET_PDEATHSIG, SIGTERM);

    for (uint8_t max_runs; read(STDIN_FILENO, &max_runs, 1) == 1;) {
        struct reply replies[MAX_BATCH_RUNS];
        ssize_t size = run_batch(&command, max_runs, replies) * sizeof *replies;
        if (received_sigterm || write(STDOUT_FILENO, replies, size) != size)
            return 1;
    }
    return 0;
}
