/* Wraps getc and putc. Reading the clock would cost ten times as much as moving one character within the buffer,
   so only a call that refills or flushes the buffer is timed. The others are only counted. */
#define __NO_INLINE__ 1 /* stdio.h would define some of these functions itself */
#include <stdio.h>

#include "core/source.h"
#include "io/files.h"
#include "loader/resolve.h"

/* Even a call into libc would double the cost of a character. So in a single-threaded process, where libc takes no
   lock, the wrapper moves the character itself for one call site in each direction. Indexed like `cached_callers`. */
static struct cached_site {
    FILE *stream;
    uint64_t pending_count;
    struct site *site; /* NULL if the stream is not a data file */
} cached_sites[2];

static bool is_interposed; /* another tool, such as Darshan, must see every call */

static void flush_cache(enum direction direction) {
    struct cached_site *entry = &cached_sites[direction == WRITES];
    if (!entry->stream) return;
    if (entry->site) {
        entry->site->calls += entry->pending_count;
        entry->site->transfers += entry->pending_count;
        *(direction == READS ? &entry->site->received_bytes : &entry->site->sent_bytes) += entry->pending_count;
    }
    *entry = (struct cached_site){0};
    cached_callers[direction == WRITES] = 0;
}

INLINE bool is_buffer_ready(const FILE *stream, enum direction direction) {
    return direction == READS ? stream->_IO_read_ptr < stream->_IO_read_end : stream->_IO_write_ptr < stream->_IO_write_end;
}

/* If this returns true, the character has been counted, and the caller moves it. */
INLINE bool count_in_cache(uintptr_t caller, const FILE *stream, enum direction direction) {
    struct cached_site *entry = &cached_sites[direction == WRITES];
    if (unlikely(cached_callers[direction == WRITES] != caller || entry->stream != stream || !is_buffer_ready(stream, direction)))
        return false;
    entry->pending_count++;
    return true;
}

/* Returns false if the call will reach the kernel, and so must be timed. */
INLINE bool count_buffered_call(enum call call, uintptr_t caller, FILE *stream, enum direction direction) {
    bool may_cache = *is_single_threaded && !is_interposed && may_count_io();
    if (!is_buffer_ready(stream, direction)) {
        if (may_cache) flush_cache(direction); /* a new stream may have the address of a closed one */
        return false;
    }
    uint16_t file = may_count_io() ? get_file_index(stream->_fileno) : FILE_IGNORED;
    struct thread *thread = file == FILE_IGNORED && !may_cache ? NULL : enter_probe();
    if (!thread) return true;
    struct site *site = file == FILE_IGNORED ? NULL : count_traffic(thread, call, caller, make_io_traffic(file, direction, 1));
    if (site) site->calls++;
    /* Behind middleware, one caller has many sites. */
    if (may_cache && !cached_callers[direction == WRITES] && (!site || site->address == caller)) {
        flush_cache(direction);
        cached_sites[direction == WRITES] = (struct cached_site){stream, 0, site};
        cached_callers[direction == WRITES] = caller;
    }
    leave_probe(thread);
    return true;
}

#define DEFINE_SLOW_PATH(name, call, direction, parameters, arguments)                                \
    static __attribute__((noinline)) int name parameters {                                            \
        if (count_buffered_call(CALL_##call, caller, stream, direction)) return real arguments;       \
        struct io_call io = io_begin(CALL_##call, caller, stream->_fileno);                           \
        int result = real arguments;                                                                  \
        io_end(io, direction, result != EOF);                                                         \
        return result;                                                                                \
    }
DEFINE_SLOW_PATH(get_character, fgetc, READS, (FILE *stream, __typeof__(getc) *real, uintptr_t caller), (stream))
DEFINE_SLOW_PATH(put_character, fputc, WRITES, (int character, FILE *stream, __typeof__(putc) *real, uintptr_t caller),
                 (character, stream))

/* The slow path's lookup is kept out of line too, so that the fast path needs no stack frame. */
#define WRAP_GET(name, real_name, stream, ...)                                                        \
    static __attribute__((noinline)) int forward_##name(FILE *target, uintptr_t caller) {             \
        return get_character(target, NEXT(real_name), caller);                                        \
    }                                                                                                 \
    EXPORT __attribute__((aligned(64))) int name(__VA_ARGS__) {                                       \
        if (likely(count_in_cache(CALLER, stream, READS))) return (uint8_t)*(stream)->_IO_read_ptr++; \
        return forward_##name(stream, CALLER);                                                        \
    }
#define WRAP_PUT(name, real_name, stream, ...)                                                        \
    static __attribute__((noinline)) int forward_##name(int character, FILE *target, uintptr_t caller) { \
        return put_character(character, target, NEXT(real_name), caller);                             \
    }                                                                                                 \
    EXPORT __attribute__((aligned(64))) int name(__VA_ARGS__) {                                       \
        if (likely(count_in_cache(CALLER, stream, WRITES))) return (uint8_t)(*(stream)->_IO_write_ptr++ = character); \
        return forward_##name(character, stream, CALLER);                                             \
    }

#undef getc
#undef putc
int _IO_getc(FILE *), _IO_putc(int, FILE *); /* what getc and putc expanded to before glibc 2.28 */
WRAP_GET(fgetc, fgetc, stream, FILE *stream)
WRAP_GET(getc, getc, stream, FILE *stream)
WRAP_GET(_IO_getc, _IO_getc, stream, FILE *stream)
WRAP_GET(getchar, getc, stdin, void)
WRAP_PUT(fputc, fputc, stream, int character, FILE *stream)
WRAP_PUT(putc, putc, stream, int character, FILE *stream)
WRAP_PUT(_IO_putc, _IO_putc, stream, int character, FILE *stream)
WRAP_PUT(putchar, putc, stdout, int character)

static void flush_caches(void) {
    flush_cache(READS);
    flush_cache(WRITES);
}

static bool detect_interposer(void) {
    is_interposed = NEXT(fgetc) != find_libc_symbol("fgetc") || NEXT(fputc) != find_libc_symbol("fputc");
    return true;
}

REGISTER_SOURCE(.init = detect_interposer, .fork = flush_caches, .flush = flush_caches);
