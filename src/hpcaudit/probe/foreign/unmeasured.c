/* Compiled into the probe, and with STUB_REASON into the stubs that musl and 32-bit programs preload instead of it.
   The stubs are built without headers or libraries, and bind to whichever libc the program has. */
#include "foreign/unmeasured.h"

char *getenv(const char *name);
char *strrchr(const char *text, int character);
int snprintf(char *buffer, __SIZE_TYPE__ capacity, const char *format, ...);
long readlink(const char *path, char *buffer, __SIZE_TYPE__ capacity);
int creat(const char *path, unsigned mode);
int close(int descriptor);
int *__errno_location(void);

void mark_unmeasured(const char *reason) {
    static char program[4096], path[8192];
    const char *output_directory = getenv("HPCAUDIT_OUTPUT");
    if (!output_directory || readlink("/proc/self/exe", program, sizeof program - 1) <= 0) return;
    snprintf(path, sizeof path, "%s/%.200s.%s.unmeasured", output_directory, strrchr(program, '/') + 1, reason);
    int descriptor = creat(path, 0666);
    if (descriptor >= 0) close(descriptor);
}

#ifdef STUB_REASON
__attribute__((constructor)) static void mark_program(void) {
    int saved_errno = *__errno_location();
    mark_unmeasured(STUB_REASON);
    *__errno_location() = saved_errno;
}
#endif
