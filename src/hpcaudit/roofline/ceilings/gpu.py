"""Measures each NVIDIA GPU that this process may use."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import msgspec

from hpcaudit.model.machine import Ceiling, GpuCeilings, Machine, Unit
from hpcaudit.roofline.ceilings.cuda_driver import CudaDevice, DriverError, open_device, start_driver
from hpcaudit.roofline.ceilings.gpu_kernels import COPY_BYTES_PER_THREAD, COPY_PTX, FLOPS_PER_REPEAT, generate_fma_ptx

_BLOCK_THREADS = 256
# A multiprocessor holds 4, 6 or 8 such blocks at once, so this many make whole waves on every design.
_BLOCKS_PER_MULTIPROCESSOR = 24
# A launch then takes from half a millisecond (FP32, large device) to some tens (FP64, graphics card).
_KERNEL_REPEATS = 32
_CACHE_MULTIPLE, _MIN_ARRAY_BYTES, _LINK_BYTES = 16, 256 << 20, 64 << 20
_TRIAL_S = 0.01
_ROUNDS, _QUICK_ROUNDS = 8, 3


class _GpuMicrobenchmark(NamedTuple):
    name: str
    unit: Unit
    threads: int
    amount: int
    """FLOPs or bytes, each time that it is enqueued."""
    enqueue: Callable[[], None]


def add_gpu_ceilings(machine: Machine) -> Machine:
    """Without a GPU nothing is added. A GPU that cannot be measured adds a warning."""
    gpus, warnings = [], []
    try:
        if (driver := start_driver()) is None:
            return machine
        for device_index in range(driver.query_value("cuDeviceGetCount")):
            try:
                with open_device(driver, device_index) as device:
                    ceilings = _measure_ceilings(device, _QUICK_ROUNDS if machine.quick else _ROUNDS)
                    gpus.append(
                        GpuCeilings(device_index, device.name, device.memory_bytes, device.multiprocessors, ceilings)
                    )
            except DriverError as error:
                warnings.append(
                    f"GPU {device_index} was not measured: {error}. Check with nvidia-smi whether it is in use."
                )
    except DriverError as error:
        warnings.append(f"No GPU was measured: {error}. Check that nvidia-smi works here.")
    return msgspec.structs.replace(machine, gpus=tuple(gpus), warnings=(*machine.warnings, *warnings))


def _prepare_benchmarks(device: CudaDevice) -> Iterator[_GpuMicrobenchmark]:
    block_bytes = _BLOCK_THREADS * COPY_BYTES_PER_THREAD
    copy_blocks = max(_MIN_ARRAY_BYTES, _CACHE_MULTIPLE * device.cache_bytes) // block_bytes
    array_bytes = copy_blocks * block_bytes
    source, destination = device.allocate(array_bytes), device.allocate(array_bytes)
    blocks = device.multiprocessors * _BLOCKS_PER_MULTIPROCESSOR
    threads = blocks * _BLOCK_THREADS
    for bits in (64, 32):
        launch = device.compile_kernel(
            generate_fma_ptx(bits), "peak", blocks, _BLOCK_THREADS, _KERNEL_REPEATS, destination
        )
        yield _GpuMicrobenchmark(
            f"fp{bits}_fma", "GFLOP/s", threads, threads * _KERNEL_REPEATS * FLOPS_PER_REPEAT, launch
        )
    launch = device.compile_kernel(COPY_PTX, "copy", copy_blocks, _BLOCK_THREADS, source, destination)
    yield _GpuMicrobenchmark("memory_copy", "GB/s", copy_blocks * _BLOCK_THREADS, 2 * array_bytes, launch)
    host = device.allocate_pinned(_LINK_BYTES)
    for name, call, *addresses in (
        ("device_to_host", "cuMemcpyDtoHAsync_v2", host, source),
        ("host_to_device", "cuMemcpyHtoDAsync_v2", destination, host),
    ):
        copy = partial(device.driver.call, call, *addresses, _LINK_BYTES, None)
        yield _GpuMicrobenchmark(name, "GB/s", 1, _LINK_BYTES, copy)


def _measure_ceilings(device: CudaDevice, rounds: int) -> tuple[Ceiling, ...]:
    ceilings = []
    for benchmark in _prepare_benchmarks(device):
        repeats = math.ceil(_TRIAL_S / max(device.measure_time_s(benchmark.enqueue, 1), _TRIAL_S / 100))
        # The first trial is not kept: an idle device takes a while to raise its clock.
        times_s = [device.measure_time_s(benchmark.enqueue, repeats) for _ in range(1 + rounds)][1:]
        if min(times_s) <= 0:
            raise DriverError("its clock did not advance")
        rates = [benchmark.amount * repeats / time_s / 1e9 for time_s in times_s]
        ceilings.append(Ceiling.from_trials(benchmark.name, rates, benchmark.unit, benchmark.threads))
    return tuple(ceilings)
