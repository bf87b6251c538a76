// Code that is hard to instrument. Usage: hazards NAME. Each case does a known number of FLOPs in `work` or `work_*`.
#include <dlfcn.h>
#include <immintrin.h>
#include <signal.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <threads.h>
#include <unistd.h>

#include <csetjmp>
#include <cstdio>
#include <cstring>
#include <string>
#include <thread>
#include <vector>

#define NOINLINE extern "C" __attribute__((noipa))
#define AVX512 __attribute__((target("avx512f,avx512vl")))

NOINLINE double work(long n) {
    double x = 1;
    for (long i = 0; i < n; i++)
        x = x * 0.999 + 0.5;
    return x;
}

static int destroyed;
static std::jmp_buf jump_buffer;
struct Guard {
    ~Guard() { destroyed++; }
};
NOINLINE void throw_or_jump(int i) {
    if (i % 3 == 0)
        throw i;
    if (i == 1000)
        std::longjmp(jump_buffer, 1);
}
NOINLINE void work_then_throw(double *x, int i) {
    Guard guard;
    *x = *x * 0.5 + i;
    throw_or_jump(i);
}

NOINLINE AVX512 void work_masked(double *a, long n) {
    for (long i = 0; i < n; i += 8)
        _mm512_mask_storeu_pd(a + i, 0x15, _mm512_maskz_mul_pd(0x15, _mm512_maskz_loadu_pd(0x15, a + i), _mm512_set1_pd(3)));
}

NOINLINE AVX512 void work_gather(double *a, long n) {
    __m256i index = _mm256_setr_epi32(0, 8, 16, 24, 32, 40, 48, 56);
    for (long i = 0; i < n; i += 64)
        _mm512_i32scatter_pd(a + i, index, _mm512_add_pd(_mm512_i32gather_pd(index, a + i, 8), _mm512_set1_pd(1)), 8);
}

NOINLINE void work_strided(double *a, long n) {
    for (long i = 0; i < n; i += 512)
        a[i] += 1;
}

NOINLINE void work_streaming(double *a, long n) {
    for (long i = 0; i < n; i += 2)
        _mm_stream_pd(a + i, _mm_set1_pd(1));
}

// No unwind table, a value in the red zone, flags that live across blocks, and branches without a long form.
extern "C" double work_assembly(long n), work_with_data();
asm(R"(
    .text
    .type work_assembly, @function
work_assembly:
    mov %rdi, %rcx
    cvtsi2sd %rdi, %xmm1
    movsd %xmm1, -8(%rsp)
    xorps %xmm0, %xmm0
    jrcxz 2f
    cmp %rcx, %rcx
1:  addsd -8(%rsp), %xmm0
    loope 1b
2:  ret
    .size work_assembly, . - work_assembly
    .type work_with_data, @function
work_with_data:
    movsd 1f(%rip), %xmm0
    ret
1:  .quad 0x4090909090909090
    .byte 0x90
    .size work_with_data, . - work_with_data
)");

static volatile long signals;

int main(int, char **argv) {
    std::string name = argv[1];
    std::vector<double> array(1 << 22, 1.0);
    static double result = 0;
    if (name == "threads") {
        for (int wave = 0; wave < 5; wave++) {
            std::vector<std::thread> threads;
            for (int i = 0; i < 4; i++)
                threads.emplace_back(work, 1000000);
            for (auto &thread : threads)
                thread.join();
        }
    } else if (name == "c11_threads") {
        thrd_t threads[2];
        for (thrd_t &thread : threads)
            thrd_create(&thread, [](void *) { return int(work(30000000)); }, nullptr);
        for (thrd_t thread : threads)
            thrd_join(thread, &destroyed);
    } else if (name == "fork") {
        result = work(1000);
        if (fork() == 0)
            _exit(work(500) < 0);
        wait(nullptr);
    } else if (name == "exceptions") {
        if (!setjmp(jump_buffer))
            for (int i = 1;; i++)
                try {
                    work_then_throw(&result, i);
                } catch (int) {
                }
    } else if (name == "signals") {
        signal(SIGALRM, [](int) { signals = signals + (work_assembly(0) == 0); });
        itimerval timer = {{0, 200}, {0, 200}};
        setitimer(ITIMER_REAL, &timer, nullptr);
        result = work_assembly(20000000);
    } else if (name == "data") {
        result = work_with_data();
    } else if (name == "dlopen") {
        for (int load = 0; load < 3; load++) {
            void *library = dlopen("libkernels.so", RTLD_NOW);
            ((long (*)(long, double *, double *, double *))dlsym(library, "triad"))(100, &array[0], &array[100], &array[200]);
            dlclose(library);
        }
    } else if (name == "main_exits") {
        std::thread(work, 1000000).detach();
        pthread_exit(nullptr);
    } else if (name == "killed") {
        result = work(1000);
        raise(SIGKILL);
    } else {
        auto sweep = name == "masked" ? work_masked : name == "gather" ? work_gather : name == "strided" ? work_strided : work_streaming;
        sweep(array.data(), array.size());
    }
    for (double value : array)
        result += value;
    std::printf("%a %d\n", result, destroyed);
}
