/* Kernels whose FLOPs are known. Usage: kernels NAME SIZE REPEATS. Prints the FLOPs, then a checksum. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KERNEL __attribute__((noinline)) long

KERNEL triad(long n, double *restrict a, const double *restrict b, const double *restrict c) {
    for (long i = 0; i < n; i++)
        a[i] = b[i] + 3.0 * c[i];
    return 2 * n;
}

KERNEL stencil(long n, double *restrict a, const double *restrict b, const double *restrict c) {
    for (long row = 1; row < n - 1; row++)
        for (long i = row * n + 1; i < (row + 1) * n - 1; i++)
            a[i] = 0.25 * (b[i - 1] + b[i + 1] + b[i - n] + b[i + n]) + c[i];
    return 5 * (n - 2) * (n - 2);
}

KERNEL nbody(long n, double *restrict a, const double *restrict b, const double *restrict c) {
    for (long j = 0; j < n; j++)
        for (long i = 0; i < n; i++) {
            double dx = b[j] - b[i], dy = c[j] - c[i], squared = dx * dx + dy * dy + 0.01;
            a[i] += dx / (squared * sqrt(squared));
        }
    return 10 * n * n;
}

KERNEL dgemm(long n, double *restrict a, const double *restrict b, const double *restrict c) {
    for (long i = 0; i < n; i++)
        for (long k = 0; k < n; k++)
            for (long j = 0; j < n; j++)
                a[i * n + j] += b[i * n + k] * c[k * n + j];
    return 2 * n * n * n;
}

KERNEL choose(long n, double *restrict a, const double *restrict b, const double *restrict c) {
    static const int COST[] = {1, 1, 2, 1, 3, 2, 1, 0};
    long flops = 0;
    for (long i = 0; i < n; i++) {
        int kind = (i ^ i >> 3) & 7;
        double x = b[i];
        switch (kind) {
        case 0: x += c[i]; break;
        case 1: x *= c[i]; break;
        case 2: x *= 1.5; /* fall through */
        case 3: x -= c[i]; break;
        case 4: x = x * x + c[i] * 0.3; break;
        case 5: x = 1 / (x + 2); break;
        case 6: x /= 3; break;
        }
        a[i] = x;
        flops += COST[kind];
    }
    return flops;
}

int main(int argc, char **argv) {
    static const char *NAMES[] = {"triad", "stencil", "nbody", "dgemm", "choose"};
    static long (*const volatile KERNELS[])(long, double *, const double *, const double *) = {triad, stencil, nbody,
                                                                                              dgemm, choose};
    int kernel = 0;
    while (argc == 4 && kernel < 4 && strcmp(NAMES[kernel], argv[1]))
        kernel++;
    long n = atol(argv[2]), length = kernel == 1 || kernel == 3 ? n * n : n, flops = 0;
    double *a = calloc(length, 8), *b = malloc(length * 8), *c = malloc(length * 8), sum = 0;
    for (long i = 0; i < length; i++)
        b[i] = i % 101 * 0.01, c[i] = i % 13 * 0.1;
    for (long repeat = atol(argv[3]); repeat > 0; repeat--)
        flops += KERNELS[kernel](n, a, b, c);
    for (long i = 0; i < length; i++)
        sum += a[i];
    printf("%ld %a\n", flops, sum);
}
