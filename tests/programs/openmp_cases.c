/* Two threads. Prints the useful seconds of each thread in the marked region, by their own clock. */
#include <omp.h>

#include "known_answer.h"

int main(int argc, char **argv) {
    double useful_s[2] = {0}, serial_s = spin(0.1);
    if (MODE("tasks")) {
#pragma omp parallel // tasks
#pragma omp single
        for (int i = 0; i < 20; i++) {
#pragma omp task
            useful_s[omp_get_thread_num()] += spin(0.02);
        }
    }
    if (MODE("locks")) {
#pragma omp parallel // locks
        {
#pragma omp barrier
#pragma omp critical
            useful_s[omp_get_thread_num()] += spin(0.2);
        }
    }
    if (MODE("dynamic")) {
        long sum = 0;
#pragma omp parallel for schedule(dynamic) reduction(+ : sum) // dynamic
        for (int i = 0; i < 40; i++) sum += i, useful_s[omp_get_thread_num()] += spin(0.01);
        CHECK(sum == 780);
    }
    printf("%f %f %f\n", useful_s[0], useful_s[1], serial_s);
}
