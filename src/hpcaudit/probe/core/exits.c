/* Writes the final summary on the ways out of a process that run no destructor. */
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/process.h"
#include "core/source.h"
#include "loader/resolve.h"
#include "output/writer.h"
#include "signals/masks.h"

EXPORT void _exit(int status) {
    process_write_final_summary("exit");
    NEXT(_exit)(status);
    __builtin_unreachable();
}

EXPORT void _Exit(int status) { _exit(status); }

static void record_quick_exit(void) { process_write_final_summary("exit"); }

/* The first handler to be registered runs last. */
static bool register_quick_exit(void) { return at_quick_exit(record_quick_exit) == 0; }

REGISTER_SOURCE(.init = register_quick_exit);

#define RETURN_EXEC(expression)                    \
    process_write_final_summary("exec");           \
    expose_signal_mask();                          \
    int result = (expression);                     \
    hide_signal_mask();                            \
    if (process_is_recorded()) writer_resume();    \
    return result

EXPORT int execve(const char *path, char *const arguments[], char *const environment[]) {
    RETURN_EXEC(NEXT(execve)(path, arguments, environment));
}

EXPORT int execvpe(const char *file, char *const arguments[], char *const environment[]) {
    RETURN_EXEC(NEXT(execvpe)(file, arguments, environment));
}

EXPORT int fexecve(int descriptor, char *const arguments[], char *const environment[]) {
    RETURN_EXEC(NEXT(fexecve)(descriptor, arguments, environment));
}

EXPORT int execv(const char *path, char *const arguments[]) { return execve(path, arguments, environ); }
EXPORT int execvp(const char *file, char *const arguments[]) { return execvpe(file, arguments, environ); }

static int exec_with_list(__typeof__(execve) *exec, const char *file, const char *first, va_list remaining, bool has_environment) {
    size_t count = 0;
    va_list copy;
    va_copy(copy, remaining);
    for (const char *argument = first; argument; argument = va_arg(copy, char *)) count++;
    va_end(copy);
    char *arguments[count + 1];
    arguments[0] = (char *)first;
    for (size_t i = 1; i <= count; i++) arguments[i] = va_arg(remaining, char *);
    return exec(file, arguments, has_environment ? va_arg(remaining, char **) : environ);
}

#define WRAP_EXEC_LIST(name, exec, has_environment)                        \
    EXPORT int name(const char *file, const char *first, ...) {            \
        va_list remaining;                                                      \
        va_start(remaining, first);                                             \
        int result = exec_with_list(exec, file, first, remaining, has_environment);  \
        va_end(remaining);                                                      \
        return result;                                                     \
    }
WRAP_EXEC_LIST(execl, execve, false)
WRAP_EXEC_LIST(execle, execve, true)
WRAP_EXEC_LIST(execlp, execvpe, false)
