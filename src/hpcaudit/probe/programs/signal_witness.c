/* Tells execution/signals.py whether a signal that hpcaudit received has also reached the profiled command.
 *
 * A signal does not say whether it was sent to one process, to its group, or to every process of a job. This process
 * is a sibling of the command and blocks all signals, so exactly those of the last two kinds become pending here.
 *
 * Protocol: stdin carries ints. The first is the command's PID, and each later one is a signal number to consume.
 * Each is answered with one byte on stdout, which is 1 if that signal was pending.
 */
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <unistd.h>

#define GROUP_POLL_MS 500

static bool consume_signals(const sigset_t *signals)
{
    bool was_pending = false;
    while (sigtimedwait(signals, NULL, &(struct timespec){0, 0}) > 0)
        was_pending = true;
    return was_pending;
}

/* Once the command has left our process group, signals to that group no longer reach it, so we leave the group too. */
static void follow_command(pid_t command, const sigset_t *all_signals)
{
    pid_t group = getpgid(command);
    if (group > 0 && group != getpgrp() && getpgrp() != getpid() && setpgid(0, 0) == 0)
        consume_signals(all_signals);
}

static void write_reply(bool was_pending)
{
    if (write(STDOUT_FILENO, &was_pending, 1) != 1)
        return; /* hpcaudit has exited, which the next read detects */
}

int main(void)
{
    sigset_t all_signals;
    sigfillset(&all_signals);
    sigprocmask(SIG_SETMASK, &all_signals, NULL);

    pid_t command;
    if (read(STDIN_FILENO, &command, sizeof command) != sizeof command)
        return 1;
    consume_signals(&all_signals); /* these were sent before the command existed */
    write_reply(false);

    for (;;) {
        bool has_request = poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, GROUP_POLL_MS) > 0;
        follow_command(command, &all_signals);
        if (!has_request)
            continue;
        int signal_number;
        if (read(STDIN_FILENO, &signal_number, sizeof signal_number) != sizeof signal_number)
            break;
        sigset_t requested;
        sigemptyset(&requested);
        sigaddset(&requested, signal_number);
        write_reply(consume_signals(&requested));
    }
    /* hpcaudit kills this process before it exits. End of file means that it got SIGKILL, which it cannot forward. */
    kill(command, SIGKILL);
    return 0;
}
