/* Prints the median nanoseconds of an empty parallel region. OMPT cannot be bypassed, so separate runs are compared. */
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

static int compare_doubles(const void *a, const void *b) { return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b); }

int main(void) {
    double times_s[201];
    for (int round = 0; round < 201; round++) {
        times_s[round] = -omp_get_wtime();
        for (int i = 0; i < 1000; i++) {
#pragma omp parallel num_threads(2)
            __asm__ volatile("");
        }
        times_s[round] += omp_get_wtime();
    }
    qsort(times_s, 201, sizeof *times_s, compare_doubles);
    printf("%.1f\n", times_s[100] * 1e6);
}
