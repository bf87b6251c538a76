// Loops whose speed depends on whether libc and libstdc++ see a single-threaded process. Prints the loop's seconds.
#include <chrono>
#include <cstdio>
#include <cstring>
#include <memory>

__attribute__((noinline)) static long read_value(std::shared_ptr<long> pointer) { return *pointer; }

int main(int, char **argv) {
    auto pointer = std::make_shared<long>(1);
    FILE *file = fopen("/dev/zero", "r");
    long sum = 0;
    auto start = std::chrono::steady_clock::now();
    if (strcmp(argv[1], "shared_ptr") == 0)
        for (long i = 0; i < 200000000; i++) {
            sum += read_value(pointer);
            asm volatile("" ::: "memory");
        }
    if (strcmp(argv[1], "getc") == 0)
        for (long i = 0; i < 200000000; i++) sum += getc(file) + 1;
    printf("%f\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    return sum != 200000000;
}
