/* Prints "ready", then the number of each signal that it handles, and "read" for each line on stdin.
 * It exits with 3 at the end of stdin. With an argument, it first moves to a new process group. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static void print_signal(int signal_number)
{
    char line[] = {'0' + signal_number / 10, '0' + signal_number % 10, '\n'};
    if (write(STDOUT_FILENO, line, sizeof line) < 0)
        _exit(1);
}

int main(int argc, char **argv)
{
    int handled[] = {SIGHUP, SIGINT, SIGUSR1, SIGUSR2, SIGALRM, SIGTERM, SIGXCPU, SIGRTMIN + 2};
    for (unsigned index = 0; index < sizeof handled / sizeof *handled; index++)
        sigaction(handled[index], &(struct sigaction){.sa_handler = print_signal, .sa_flags = SA_RESTART}, NULL);
    if (argc > 1)
        setpgid(0, 0);
    dprintf(STDOUT_FILENO, "ready %d\n", getpid());
    for (char line[80]; fgets(line, sizeof line, stdin);)
        dprintf(STDOUT_FILENO, "read\n");
    return 3;
}
