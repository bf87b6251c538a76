/* Wraps the calls on file descriptors. The system's headers would rename some and define others inline. */
#include <linux/fcntl.h>
#include <stdarg.h>

#include "io/files.h"
#include "loader/resolve.h"

#define WRAP_TRANSFER(name, call, direction, parameters, arguments) \
    WRAP_IO(long, name, parameters, arguments, call, fd, direction, result)

/* Also wraps the name for programs built with 64-bit offsets, which is the same function on these machines. */
#define WRAP_AT_OFFSET(name, name64, call, direction, type)                                                        \
    WRAP_TRANSFER(name, call, direction, (int fd, type *data, size_t count, long offset), (fd, data, count, offset))      \
    WRAP_TRANSFER(name64, call, direction, (int fd, type *data, size_t count, long offset), (fd, data, count, offset))
#define WRAP_CHECKED(name, call, direction)                                                \
    WRAP_TRANSFER(name, call, direction, (int fd, void *data, size_t count, long offset, size_t capacity), \
                  (fd, data, count, offset, capacity))
#define WRAP_WITH_FLAGS(name, call, direction)                                                   \
    EXPORT long wrap_##name(int fd, void *vectors, int count, long offset, int flags) {          \
        __typeof__(wrap_##name) *real = NEXT_SYMBOL(#name, "GLIBC_2.26");                        \
        RETURN_IO(real(fd, vectors, count, offset, flags), call, fd, direction, result);         \
    }                                                                                            \
    EXPORT_VERSION(wrap_##name, name, "GLIBC_2.26")

WRAP_TRANSFER(read, read, READS, (int fd, void *data, size_t count), (fd, data, count))
WRAP_TRANSFER(__read_chk, read, READS, (int fd, void *data, size_t count, size_t capacity), (fd, data, count, capacity))
WRAP_TRANSFER(readv, readv, READS, (int fd, void *vectors, int count), (fd, vectors, count))
WRAP_AT_OFFSET(pread, pread64, pread, READS, void)
WRAP_AT_OFFSET(preadv, preadv64, readv, READS, void)
WRAP_CHECKED(__pread_chk, pread, READS)
WRAP_CHECKED(__pread64_chk, pread, READS)
WRAP_WITH_FLAGS(preadv2, readv, READS)
WRAP_WITH_FLAGS(preadv64v2, readv, READS)

WRAP_TRANSFER(write, write, WRITES, (int fd, const void *data, size_t count), (fd, data, count))
WRAP_TRANSFER(writev, writev, WRITES, (int fd, void *vectors, int count), (fd, vectors, count))
WRAP_AT_OFFSET(pwrite, pwrite64, pwrite, WRITES, const void)
WRAP_AT_OFFSET(pwritev, pwritev64, writev, WRITES, const void)
WRAP_WITH_FLAGS(pwritev2, writev, WRITES)
WRAP_WITH_FLAGS(pwritev64v2, writev, WRITES)

WRAP_IO(long, lseek, (int fd, long offset, int whence), (fd, offset, whence), lseek, fd, NO_DATA, 0)
WRAP_IO(long, lseek64, (int fd, long offset, int whence), (fd, offset, whence), lseek, fd, NO_DATA, 0)
WRAP_IO(int, ftruncate, (int fd, long length), (fd, length), ftruncate, fd, NO_DATA, 0)
WRAP_IO(int, ftruncate64, (int fd, long length), (fd, length), ftruncate, fd, NO_DATA, 0)
WRAP_IO(int, fsync, (int fd), (fd), fsync, fd, NO_DATA, 0)
WRAP_IO(int, fdatasync, (int fd), (fd), fsync, fd, NO_DATA, 0)

#define RETURN_OPENED(expression)                          \
    struct thread *thread = call_begin(CALL_open, CALLER); \
    int descriptor = (expression);                         \
    io_end_open(thread, CALL_open, CALLER, descriptor);    \
    return descriptor

#define WRAP_OPEN(name, parameters, ...)                                                       \
    EXPORT int name parameters {                                                               \
        va_list list;                                                                          \
        va_start(list, flags);                                                                 \
        int mode = flags & (O_CREAT | __O_TMPFILE) ? va_arg(list, int) : 0;                    \
        va_end(list);                                                                          \
        RETURN_OPENED(NEXT(name)(__VA_ARGS__, flags, mode));                                   \
    }

WRAP_OPEN(open, (const char *path, int flags, ...), path)
WRAP_OPEN(open64, (const char *path, int flags, ...), path)
WRAP_OPEN(openat, (int directory, const char *path, int flags, ...), directory, path)
WRAP_OPEN(openat64, (int directory, const char *path, int flags, ...), directory, path)
EXPORT int __open_2(const char *path, int flags) { RETURN_OPENED(NEXT(__open_2)(path, flags)); }
EXPORT int __open64_2(const char *path, int flags) { RETURN_OPENED(NEXT(__open64_2)(path, flags)); }
EXPORT int creat(const char *path, unsigned mode) { RETURN_OPENED(NEXT(creat)(path, mode)); }
EXPORT int creat64(const char *path, unsigned mode) { RETURN_OPENED(NEXT(creat64)(path, mode)); }

EXPORT int close(int descriptor) {
    bool is_known = (unsigned)descriptor < MAX_DESCRIPTORS && LOAD(file_of_descriptor[descriptor]);
    struct io_call io = io_begin(CALL_close, CALLER, is_known ? descriptor : -1);
    if (is_known) invalidate_descriptor(descriptor); /* first: another thread may get the number at once */
    int result = NEXT(close)(descriptor);
    io_end(io, NO_DATA, 0);
    return result;
}

EXPORT int dup2(int from, int to) {
    invalidate_descriptor(to);
    return NEXT(dup2)(from, to);
}

EXPORT int dup3(int from, int to, int flags) {
    invalidate_descriptor(to);
    return NEXT(dup3)(from, to, flags);
}

EXPORT int wrap_close_range(unsigned first, unsigned last, int flags) {
    invalidate_descriptors(first, last);
    return ((__typeof__(wrap_close_range) *)NEXT_SYMBOL("close_range", NULL))(first, last, flags);
}
EXPORT_VERSION(wrap_close_range, close_range, "GLIBC_2.34")

EXPORT void wrap_closefrom(int first) {
    invalidate_descriptors(MAX(first, 0), ~0u);
    ((__typeof__(wrap_closefrom) *)NEXT_SYMBOL("closefrom", NULL))(first);
}
EXPORT_VERSION(wrap_closefrom, closefrom, "GLIBC_2.34")
