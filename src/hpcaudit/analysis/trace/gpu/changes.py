"""What-if changes to the duration of kernels and copies."""

import numpy as np

from hpcaudit.analysis.trace.bursts import build_speedup_changes
from hpcaudit.analysis.trace.gpu.combined import CombinedTrace
from hpcaudit.analysis.trace.gpu.sites import SiteRole
from hpcaudit.model.trace_scratch import Array


def list_work_sites(combined: CombinedTrace) -> dict[str, int]:
    """The site of each kernel and kind of copy, by name."""
    is_work = np.isin(combined.site_roles, (SiteRole.DEVICE_WORK, SiteRole.DEVICE_COLLECTIVE))
    return {combined.trace.sites[site].call: site for site in np.flatnonzero(is_work).tolist()}


def build_kernel_changes(combined: CombinedTrace, sites: list[int], factor: float | None) -> Array:
    """Speeds up the operations at `sites` by `factor` or, if that is None, balances them over the devices."""
    trace = combined.trace
    changes = build_speedup_changes(np.zeros((len(trace.streams), len(trace.sites) + 1)), 1)
    changes["call_scale"][:, sites] = 1 / factor if factor else _compute_balancing_scales(combined, sites)[:, None]
    return changes


def _compute_balancing_scales(combined: CombinedTrace, sites: list[int]) -> Array:
    """For each stream, the factor that gives its device the mean time of the devices that run these operations."""
    trace, devices = combined.trace, combined.stream_devices
    device_ns = np.zeros(devices.max() + 2)  # The extra element stays 0, for the host threads' index NONE.
    for stream in trace.scratch.iterate_steps("", range(len(trace.streams))):
        calls = trace.calls[trace.call_offsets[stream] : trace.call_offsets[stream + 1]]
        calls = calls[np.isin(calls["site"], sites)]
        device_ns[devices[stream]] += (calls["end_ns"] - calls["start_ns"]).sum()
    mean_ns = device_ns.sum() / max(np.count_nonzero(device_ns), 1)
    scales: Array = np.divide(mean_ns, device_ns, out=np.ones_like(device_ns), where=device_ns > 0)[devices]
    return scales
