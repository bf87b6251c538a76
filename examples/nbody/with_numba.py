import numba
import numpy as np


@numba.njit(parallel=True, fastmath=True, error_model="numpy", cache=True)
def compute_accelerations(position, softening):
    x, y, z = position[0], position[1], position[2]
    result = np.empty_like(position)
    for i in numba.prange(len(x)):
        ax = ay = az = 0.0
        for j in range(len(x)):
            dx, dy, dz = x[j] - x[i], y[j] - y[i], z[j] - z[i]
            distance_squared = dx * dx + dy * dy + dz * dz + softening
            inverse_cube = 1 / (distance_squared * np.sqrt(distance_squared))
            ax += dx * inverse_cube
            ay += dy * inverse_cube
            az += dz * inverse_cube
        result[0, i], result[1, i], result[2, i] = ax, ay, az
    return result
