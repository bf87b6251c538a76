"""The simulation of nbody.c in Python. Usage: nbody.py numpy|numba BODIES STEPS"""

import importlib
import sys
import time

import numpy as np

SOFTENING = 0.01
TIME_STEP = 0.01

implementation, body_count, step_count = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
compute_accelerations = importlib.import_module(f"with_{implementation}").compute_accelerations
position = np.sin(np.outer(np.arange(3) + 1.5, np.arange(body_count)))
velocity = np.zeros_like(position)
for _ in range(step_count):
    start_s = time.perf_counter()
    velocity += compute_accelerations(position, SOFTENING) * TIME_STEP / body_count
    position += velocity * TIME_STEP
    print(f"rate: {1e-6 * body_count**2 / (time.perf_counter() - start_s):g}")
print(f"kinetic energy: {np.square(velocity).sum() / 2 / body_count:.15g}")
