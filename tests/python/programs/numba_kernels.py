"""Two Numba kernels, one of which spends its time in Numba's library. Prints their CPU times as JSON."""

import json
import time

import numba
import numpy as np


@numba.njit
def compute_long(values, repeat_count):
    total = 0.0
    for _ in range(repeat_count):
        for value in values:
            total += np.sqrt(value + total * 1e-30)  # compute_long
    return total


@numba.njit
def sort_copies(values, repeat_count):
    return sum([np.sort(values)[0] for _ in range(repeat_count)])


times_s = {}
for kernel, repeat_count in ((compute_long, 300), (sort_copies, 10)):
    values = np.random.default_rng(0).random(100_000)
    kernel(values, 1)
    start_s = time.thread_time()
    kernel(values, repeat_count)  # call_kernel
    times_s[kernel.__name__] = time.thread_time() - start_s
print(json.dumps(times_s))
