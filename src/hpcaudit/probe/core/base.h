/* Shared by the whole probe. Nothing here calls malloc, takes a lock, changes errno or is a cancellation point. */
#pragma once
#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))
#define HIDDEN __attribute__((visibility("hidden")))
#define UNUSED __attribute__((unused))
#define INLINE static inline __attribute__((always_inline))
#define THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))
#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)
#define ARRAY_LENGTH(array) (sizeof(array) / sizeof *(array))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CALLER ((uintptr_t)__builtin_return_address(0))
#define FRAME_ADDRESS ((uintptr_t)__builtin_frame_address(0))

#define LOAD(variable) __atomic_load_n(&(variable), __ATOMIC_ACQUIRE)
#define STORE(variable, value) __atomic_store_n(&(variable), value, __ATOMIC_RELEASE)
#define FETCH_ADD(variable, amount) __atomic_fetch_add(&(variable), amount, __ATOMIC_RELAXED)
#define COMPARE_AND_SWAP(variable, expected, desired) __sync_bool_compare_and_swap(&(variable), expected, desired)
/* Orders this thread's memory accesses against its signal handlers. */
#define SIGNAL_FENCE() __atomic_signal_fence(__ATOMIC_SEQ_CST)

/* An argument that is forwarded without knowing its type: any integer or pointer. */
typedef intptr_t word;

static inline void restore_errno(const int *saved) { errno = *saved; }
#define PRESERVE_ERRNO const int saved_errno __attribute__((cleanup(restore_errno), unused)) = errno

/* Maps zeroed pages, which take no physical memory until touched. Returns NULL if the kernel refuses, or if the
   probe would hold more than an eighth of RLIMIT_AS or RLIMIT_DATA. */
void *allocate_pages(size_t bytes);
void release_pages(void *memory, size_t bytes);

/* The live results of `allocate_pages`. An unused element has `start` 0. */
struct allocation {
    uintptr_t start;
    size_t bytes;
};
extern struct allocation allocations[];
extern uint32_t allocation_count;
/* True after mlockall(MCL_FUTURE): `allocate_pages` then unlocks its pages, to spare the program's RLIMIT_MEMLOCK. */
extern bool are_new_pages_locked;

/* The soft limit of an RLIMIT_* resource, or UINT64_MAX. */
uint64_t get_resource_limit(int resource);
/* Reads up to `capacity - 1` bytes and appends a NUL. Returns the byte count, which is 0 on failure. */
size_t read_file(const char *path, char *text, size_t capacity);

bool starts_with(const char *text, const char *prefix);
/* `prefixes` ends with NULL. */
bool starts_with_any(const char *text, const char *const *prefixes);
const char *get_basename(const char *path);

/* Replacements for snprintf and strtoull, which need thread-local storage and kilobytes of stack. */

/* Concatenates the strings into the array `buffer`, truncating at its size. Returns `buffer`. */
#define JOIN_STRINGS(buffer, ...) join_strings(buffer, sizeof(buffer), (const char *const[]){__VA_ARGS__, NULL})
char *join_strings(char *buffer, size_t capacity, const char *const *parts);
/* The digits of `value`, valid until the end of the enclosing block. `base` is 10 or 16. */
#define FORMAT_UNSIGNED(value, base) format_unsigned((char[21]){0}, value, base)
const char *format_unsigned(char buffer[21], uint64_t value, unsigned base);
/* Skips blanks, then parses lower-case digits. Returns 0 if there are none. */
uint64_t parse_unsigned(const char *text, unsigned base);

INLINE uint64_t hash_integer(uint64_t value) {
    __uint128_t product = (__uint128_t)value * 0x9e3779b97f4a7c15u;
    return (uint64_t)(product >> 64) ^ (uint64_t)product;
}
