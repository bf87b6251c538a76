"""Spreads intervals over the bins of a timeline."""

import numpy as np
from numpy.typing import NDArray


def compute_coverage_ns(
    starts_ns: NDArray[np.int64], ends_ns: NDArray[np.int64], edges_ns: NDArray[np.int64]
) -> NDArray[np.int64]:
    """The total length of the sorted, disjoint intervals that lies before each of `edges_ns`."""
    if not len(starts_ns):
        return np.zeros_like(edges_ns)
    last_started = (np.searchsorted(starts_ns, edges_ns, side="right") - 1).clip(0)
    remaining_ns = ends_ns[last_started] - edges_ns.clip(starts_ns[last_started], ends_ns[last_started])
    totals_ns: NDArray[np.int64] = np.cumsum(ends_ns - starts_ns)[last_started] - remaining_ns
    return totals_ns
