/* Wraps the calls on streams. The C library's own reads and writes behind them do not pass through the probe,
   so nothing counts twice. */
#define __NO_INLINE__ 1 /* stdio.h would define some of these functions itself */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "core/process.h"
#include "io/files.h"
#include "loader/resolve.h"
#include "output/writer.h"
#include "regions/perfstubs.h"

#undef fread_unlocked
#undef fwrite_unlocked

/* Memory streams have a negative descriptor. */
INLINE int get_descriptor(const FILE *stream) { return stream ? stream->_fileno : -1; }

#define WRAP_STREAM(type, name, parameters, arguments, call, direction, bytes) \
    WRAP_IO(type, name, parameters, arguments, call, get_descriptor(stream), direction, bytes)

#define WRAP_ITEMS(name, data_type, call, direction)                                                               \
    WRAP_STREAM(size_t, name, (data_type data, size_t size, size_t count, FILE *stream), (data, size, count, stream), \
                call, direction, result *size)
WRAP_ITEMS(fread, void *, fread, READS)
WRAP_ITEMS(fread_unlocked, void *, fread, READS)
WRAP_ITEMS(fwrite, const void *, fwrite, WRITES)
WRAP_ITEMS(fwrite_unlocked, const void *, fwrite, WRITES)
WRAP_STREAM(size_t, __fread_chk, (void *data, size_t capacity, size_t size, size_t count, FILE *stream),
            (data, capacity, size, count, stream), fread, READS, result *size)

#define LINE_BYTES (io.thread && result ? strlen(result) : 0)
WRAP_STREAM(char *, fgets, (char *line, int capacity, FILE *stream), (line, capacity, stream), fgets, READS, LINE_BYTES)
WRAP_STREAM(char *, fgets_unlocked, (char *line, int capacity, FILE *stream), (line, capacity, stream), fgets, READS, LINE_BYTES)
WRAP_STREAM(char *, __fgets_chk, (char *line, size_t size, int capacity, FILE *stream), (line, size, capacity, stream), fgets,
            READS, LINE_BYTES)
WRAP_STREAM(ssize_t, getline, (char **line, size_t *capacity, FILE *stream), (line, capacity, stream), getline, READS, result)
WRAP_STREAM(ssize_t, getdelim, (char **line, size_t *capacity, int delimiter, FILE *stream), (line, capacity, delimiter, stream), getline,
            READS, result)
WRAP_STREAM(ssize_t, __getdelim, (char **line, size_t *capacity, int delimiter, FILE *stream), (line, capacity, delimiter, stream), getline,
            READS, result)

#define TEXT_BYTES(extra) (io.thread && result >= 0 ? strlen(text) + (extra) : 0)
WRAP_STREAM(int, fputs, (const char *text, FILE *stream), (text, stream), fputs, WRITES, TEXT_BYTES(0))
WRAP_STREAM(int, fputs_unlocked, (const char *text, FILE *stream), (text, stream), fputs, WRITES, TEXT_BYTES(0))

EXPORT int puts(const char *text) {
    if (is_perfstubs_greeting(text)) return 0;
    struct io_call io = io_begin(CALL_fputs, CALLER, get_descriptor(stdout));
    int result = NEXT(puts)(text);
    io_end(io, WRITES, TEXT_BYTES(1));
    return result;
}

WRAP_STREAM(int, fflush, (FILE *stream), (stream), fflush, NO_DATA, 0)
WRAP_STREAM(int, fseek, (FILE *stream, long offset, int whence), (stream, offset, whence), fseek, NO_DATA, 0)
WRAP_STREAM(int, fseeko, (FILE *stream, off_t offset, int whence), (stream, offset, whence), fseek, NO_DATA, 0)
WRAP_STREAM(int, fseeko64, (FILE *stream, off64_t offset, int whence), (stream, offset, whence), fseek, NO_DATA, 0)

WRAP_STREAM(int, vfprintf, (FILE *stream, const char *format, va_list list), (stream, format, list), fprintf, WRITES,
            result)
WRAP_STREAM(int, __vfprintf_chk, (FILE *stream, int flag, const char *format, va_list list),
            (stream, flag, format, list), fprintf, WRITES, result)
WRAP_IO(int, vprintf, (const char *format, va_list list), (format, list), fprintf, get_descriptor(stdout), WRITES, result)

#define WRAP_PRINT(name, parameters, stream, print)                              \
    EXPORT int name parameters {                                                 \
        if (is_perfstubs_greeting(format)) return 0;                             \
        va_list list;                                                            \
        va_start(list, format);                                                  \
        struct io_call io = io_begin(CALL_fprintf, CALLER, get_descriptor(stream));  \
        int result = (print);                                                    \
        io_end(io, WRITES, result);                                              \
        va_end(list);                                                            \
        return result;                                                           \
    }
WRAP_PRINT(fprintf, (FILE *stream, const char *format, ...), stream, NEXT(vfprintf)(stream, format, list))
WRAP_PRINT(printf, (const char *format, ...), stdout, NEXT(vfprintf)(stdout, format, list))
WRAP_PRINT(__fprintf_chk, (FILE *stream, int flag, const char *format, ...), stream,
           NEXT(__vfprintf_chk)(stream, flag, format, list))
WRAP_PRINT(__printf_chk, (int flag, const char *format, ...), stdout, NEXT(__vfprintf_chk)(stdout, flag, format, list))

static long get_position(FILE *stream) {
    PRESERVE_ERRNO;
    return ftell(stream);
}

/* fscanf does not return the byte count. The buffer's pointers give it, unless the buffer may run out: only then
   is ftell called, which takes a system call. */
static int scan_stream(__typeof__(vfscanf) *real, uintptr_t caller, FILE *stream, const char *format, va_list list) {
    struct io_call io = io_begin(CALL_fscanf, caller, get_descriptor(stream));
    if (!io.thread) return real(stream, format, list);
    const char *next = stream->_IO_read_ptr, *end = stream->_IO_read_end;
    long position = end - next < 256 ? get_position(stream) : -1;
    int result = real(stream, format, list);
    bool was_refilled = stream->_IO_read_ptr < next || stream->_IO_read_end != end;
    long bytes = was_refilled ? end - next + (stream->_IO_read_ptr - stream->_IO_read_base) : stream->_IO_read_ptr - next;
    io_end(io, READS, position >= 0 ? get_position(stream) - position : bytes);
    return result;
}

#define WRAP_SCAN(name, list_name)                                                         \
    EXPORT int wrap_##name(FILE *stream, const char *format, ...) {                        \
        va_list list;                                                                      \
        va_start(list, format);                                                            \
        int result = scan_stream(NEXT_SYMBOL(#list_name, NULL), CALLER, stream, format, list); \
        va_end(list);                                                                      \
        return result;                                                                     \
    }
/* stdio.h maps the plain name to another symbol, so the symbols are given explicitly. */
int wrap_fscanf(FILE *, const char *, ...) __asm__("fscanf");
int wrap___isoc99_fscanf(FILE *, const char *, ...) __asm__("__isoc99_fscanf");
WRAP_SCAN(fscanf, vfscanf)
WRAP_SCAN(__isoc99_fscanf, __isoc99_vfscanf)
WRAP_SCAN(__isoc23_fscanf, __isoc23_vfscanf)
EXPORT_VERSION(wrap___isoc23_fscanf, __isoc23_fscanf, "GLIBC_2.38")

/* After a fork, CPython reads the thread count from this file, and warns if it is above 1. The kernel generates the text
   at the first read, so that read is done here, without the writer thread. */
static void hide_writer_from_thread_count(FILE *stream, const char *path) {
    if (!stream || !process.has_forked || !path || strcmp(path, "/proc/self/stat") != 0 || !writer_stop()) return;
    ungetc(getc_unlocked(stream), stream);
    writer_start();
}

#define WRAP_FOPEN(name, parameters, arguments, replaced_descriptor)          \
    EXPORT FILE *name parameters {                                            \
        invalidate_descriptor(replaced_descriptor);                           \
        struct thread *thread = call_begin(CALL_fopen, CALLER);               \
        FILE *new_stream = NEXT(name) arguments;                              \
        hide_writer_from_thread_count(new_stream, path);                      \
        io_end_open(thread, CALL_fopen, CALLER, get_descriptor(new_stream));  \
        return new_stream;                                                    \
    }
WRAP_FOPEN(fopen, (const char *path, const char *mode), (path, mode), -1)
WRAP_FOPEN(fopen64, (const char *path, const char *mode), (path, mode), -1)
WRAP_FOPEN(freopen, (const char *path, const char *mode, FILE *stream), (path, mode, stream), stream->_fileno)
WRAP_FOPEN(freopen64, (const char *path, const char *mode, FILE *stream), (path, mode, stream), stream->_fileno)

EXPORT int fclose(FILE *stream) {
    struct io_call io = io_begin(CALL_fclose, CALLER, get_descriptor(stream));
    invalidate_descriptor(get_descriptor(stream));
    int result = NEXT(fclose)(stream);
    io_end(io, NO_DATA, 0);
    return result;
}

EXPORT int pclose(FILE *stream) {
    invalidate_descriptor(get_descriptor(stream));
    return NEXT(pclose)(stream);
}
