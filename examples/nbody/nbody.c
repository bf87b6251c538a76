/* All-pairs n-body with unit total mass. Usage: nbody BODIES STEPS */
#include <math.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

#define SOFTENING 0.01
#define TIME_STEP 0.01

static void update_velocities(int body_count, double position[3][body_count], double velocity[3][body_count])
{
#pragma omp parallel for
    for (int i = 0; i < body_count; i++) {
        double ax = 0, ay = 0, az = 0;
#pragma omp simd reduction(+ : ax, ay, az)
        for (int j = 0; j < body_count; j++) {
            double dx = position[0][j] - position[0][i];
            double dy = position[1][j] - position[1][i];
            double dz = position[2][j] - position[2][i];
            double distance_squared = dx * dx + dy * dy + dz * dz + SOFTENING;
            double inverse_cube = 1 / (distance_squared * sqrt(distance_squared));
            ax += dx * inverse_cube;
            ay += dy * inverse_cube;
            az += dz * inverse_cube;
        }
        velocity[0][i] += ax * TIME_STEP / body_count;
        velocity[1][i] += ay * TIME_STEP / body_count;
        velocity[2][i] += az * TIME_STEP / body_count;
    }
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fputs("usage: nbody BODIES STEPS\n", stderr);
        return 2;
    }
    int body_count = atoi(argv[1]), step_count = atoi(argv[2]);
    double(*position)[body_count] = malloc(3 * sizeof *position);
    double(*velocity)[body_count] = calloc(3, sizeof *velocity);
    for (int axis = 0; axis < 3; axis++)
        for (int i = 0; i < body_count; i++)
            position[axis][i] = sin((axis + 1.5) * i);

    double energy = 0;
    for (int step = 0; step < step_count; step++) {
        double start_s = omp_get_wtime();
        update_velocities(body_count, position, velocity);
        for (int axis = 0; axis < 3; axis++)
            for (int i = 0; i < body_count; i++)
                position[axis][i] += velocity[axis][i] * TIME_STEP;
        printf("rate: %g\n", 1e-6 * body_count * body_count / (omp_get_wtime() - start_s));
    }
    for (int axis = 0; axis < 3; axis++)
        for (int i = 0; i < body_count; i++)
            energy += velocity[axis][i] * velocity[axis][i] / 2 / body_count;
    printf("kinetic energy: %.15g\n", energy);
    return 0;
}
