"""The CuPy, JAX and PyTorch programs that gpu.py measures. Usage: gpu_programs.py FUNCTION [ARGUMENT...]"""

import contextlib
import os
import sys
import time
from pathlib import Path

LAUNCH_COUNT, ARRAY_BYTES = 100, 8 << 20
TIMED_LAUNCH_COUNT, TRAINING_STEPS = 20_000, 30


def print_nccl_library():
    import nvidia

    print(next(path for directory in nvidia.__path__ for path in Path(directory).glob("*/lib/libnccl.so.2")))


def run_cupy():
    import cupy
    import numpy

    twice = cupy.ElementwiseKernel("float64 x", "float64 y", "y = 2 * x", "twice")
    values = cupy.asarray(numpy.ones(ARRAY_BYTES // 8))
    for _ in range(LAUNCH_COUNT):
        twice(values, values)
    print(values.get()[0] == 2.0**LAUNCH_COUNT)


def run_jax():
    import jax
    import numpy

    twice = jax.jit(lambda array: 2 * array)
    values = jax.device_put(numpy.ones(ARRAY_BYTES // 4, numpy.float32))
    for _ in range(LAUNCH_COUNT):
        values = twice(values)
    print(numpy.asarray(values)[0] == 2.0**LAUNCH_COUNT)


def run_torch():
    import torch

    values = torch.ones(ARRAY_BYTES // 8, dtype=torch.float64).cuda()
    for _ in range(LAUNCH_COUNT):
        values.mul_(2)
    print(values.cpu()[0].item() == 2.0**LAUNCH_COUNT)


def train_torch_model():
    """For torchrun. Prints whether the loss fell."""
    import torch
    from torch import distributed, nn

    rank = int(os.environ["RANK"])
    if torch.cuda.device_count() == 1:
        # NCCL accepts two ranks on one GPU if they appear to be on different hosts.
        os.environ["NCCL_HOSTID"] = f"host{rank}"
    device = torch.device("cuda", rank % torch.cuda.device_count())
    distributed.init_process_group("nccl", device_id=device)
    layers = nn.Sequential(nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 16))
    model = nn.parallel.DistributedDataParallel(layers.to(device))
    optimiser, inputs, losses = torch.optim.Adam(model.parameters(), 1e-4), torch.randn(4096, 1024), []
    for _ in range(TRAINING_STEPS):
        optimiser.zero_grad()
        loss = model(inputs.to(device)).square().mean()
        loss.backward()
        optimiser.step()
        distributed.all_reduce(total_loss := loss.detach())
        losses.append(total_loss.item())
    distributed.destroy_process_group()
    print(losses[-1] < losses[0])


def start_torch_profiler(options):
    """`options` are names of activities, and "stack" for Python lines."""
    import torch

    activities = [getattr(torch.profiler.ProfilerActivity, name) for name in options if name != "stack"]
    if not activities:
        return contextlib.nullcontext()
    return torch.profiler.profile(activities=activities, with_stack="stack" in options)


def run_torch_with_profiler():
    """Prints how many kernels torch.profiler saw."""
    import torch

    values = torch.ones(32).cuda()
    with start_torch_profiler(["CPU", "CUDA"]) as profile:
        for _ in range(LAUNCH_COUNT):
            values.mul_(1)
        torch.cuda.synchronize()
    print(sum("elementwise_kernel" in event.name for event in profile.events()))


def measure_mean_s(operation, count):
    import torch

    for call_count in (count // 10, count):  # a warm-up, then the timed calls
        torch.cuda.synchronize()
        start_s = time.perf_counter()
        for _ in range(call_count):
            operation()
        torch.cuda.synchronize()
    return (time.perf_counter() - start_s) / count


def time_torch_launches(*profiler_options):
    """Prints the seconds per tiny launch. torch.profiler's post-processing after the loop is not charged to it."""
    import torch

    def add_one():
        values.add_(1)

    values = torch.ones(32).cuda()
    with start_torch_profiler(profiler_options):
        print(measure_mean_s(add_one, TIMED_LAUNCH_COUNT), flush=True)
        if profiler_options:
            os._exit(0)


def measure_torch_rates():
    """Prints the GFLOP/s of an FP32 matrix product, and the GB/s of a copy on the device and of one to it."""
    import torch

    torch.set_float32_matmul_precision("highest")  # no tensor cores
    matrix = torch.rand(8192, 8192, device="cuda")
    result, host = torch.empty_like(matrix), matrix.cpu().pin_memory()
    print(
        2 * 8192**3 / measure_mean_s(lambda: torch.mm(matrix, matrix, out=result), 10) / 1e9,
        2 * matrix.nbytes / measure_mean_s(lambda: result.copy_(matrix), 100) / 1e9,
        matrix.nbytes / measure_mean_s(lambda: result.copy_(host, non_blocking=True), 10) / 1e9,
    )


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
