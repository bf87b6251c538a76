import numpy as np


def compute_accelerations(position, softening):
    offsets = position[:, None, :] - position[:, :, None]
    distance_squared = np.einsum("aij,aij->ij", offsets, offsets) + softening
    return np.einsum("aij,ij->ai", offsets, 1 / (distance_squared * np.sqrt(distance_squared)))
