"""The POP table across runs of different sizes. The formulas are those of BSC's basicanalysis."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np

from hpcaudit.analysis.run_summary import EFFICIENCIES, RunSummary
from hpcaudit.analysis.scaling_model import ScalingModel, fit_model
from hpcaudit.analysis.statistics import Estimate, estimate_mean
from hpcaudit.errors import HpcauditError

# BSC's test: the work of each core stays at this fraction of the reference's, or more.
_MIN_WEAK_WORK_FRACTION = 0.9
_POOR_FIT_SCATTER = 0.1


@dataclass(frozen=True)
class SizeResult:
    """The mean of the runs at one size. Speed-up and scalabilities are relative to the smallest size."""

    ranks: int
    threads: int
    paths: list[Path]
    time_s: Estimate
    speedup: float
    efficiency: dict[str, float | None]
    global_efficiency: float | None
    computation: float | None
    instruction: float | None
    ipc: float | None
    frequency: float | None


@dataclass(frozen=True)
class FunctionScaling:
    """`lost_s` is its time at the largest size in excess of perfect scaling."""

    name: str
    times_s: list[float]
    lost_s: float


@dataclass(frozen=True)
class Scaling:
    weak: bool
    sizes: list[SizeResult]
    functions: list[FunctionScaling] | None
    model: ScalingModel | None
    warnings: list[str]


def analyse_scaling(runs: Sequence[RunSummary], weak: bool = False, targets: Sequence[int] = ()) -> Scaling:
    """A run's size is its threads, summed over ranks. `targets` are the sizes to predict."""
    usable = [run for run in runs if run.complete and run.window_s > 0]
    warnings = [f"{run.path} is partial or failed, and was left out." for run in runs if run not in usable]
    shapes = sorted({(run.threads, run.ranks) for run in usable})
    if len(shapes) < 2:
        raise HpcauditError(
            "\n".join([*warnings[:1], "scaling needs complete runs of two sizes or more. For one size, use compare."])
        )
    groups = [[run for run in usable if (run.threads, run.ranks) == shape] for shape in shapes]
    sizes = [_summarise_size(group, groups[0], weak) for group in groups]
    largest = sizes[-1].threads
    points = [run.threads for run in usable], [run.window_s for run in usable]
    model = fit_model(*points, weak, targets or (2 * largest, 4 * largest))
    if not weak and _resembles_weak_scaling(sizes):
        warnings.append("The total work grows with the size. If the problem grew too, add --weak.")
    if len({run.efficiency.get("parallel") is None for run in usable}) > 1:
        warnings.append("Some runs have no efficiencies, so their times may cover more. See their reports.")
    if model and model.scatter > _POOR_FIT_SCATTER:
        warnings.append(f"The runs deviate from the model by {model.scatter:.0%}, so its predictions are unreliable.")
    return Scaling(weak, sizes, _compute_function_scaling(groups, weak), model, warnings)


def _summarise_size(runs: Sequence[RunSummary], reference: Sequence[RunSummary], weak: bool) -> SizeResult:
    growth = runs[0].threads / reference[0].threads if weak else 1

    def compute_scalability(quantity: str) -> float | None:
        before, after = (_compute_mean_if_known(getattr(run, quantity) for run in side) for side in (reference, runs))
        return growth * before / after if before and after else None

    efficiency = {name: _compute_mean_if_known(run.efficiency.get(name) for run in runs) for name in EFFICIENCIES}
    parallel = efficiency["parallel"]
    computation, instruction, cycle = map(compute_scalability, ("useful_s", "instructions", "cycles"))
    time_s = estimate_mean(np.array([run.window_s for run in runs]))
    return SizeResult(
        runs[0].ranks,
        runs[0].threads,
        [run.path for run in runs],
        time_s,
        speedup=growth * fmean(run.window_s for run in reference) / time_s.value,
        efficiency=efficiency,
        global_efficiency=parallel * computation if parallel is not None and computation else None,
        computation=computation,
        instruction=instruction,
        ipc=cycle / instruction if cycle and instruction else None,
        frequency=computation / cycle if computation and cycle else None,
    )


def _compute_mean_if_known(values: Iterable[float | None]) -> float | None:
    all_values = list(values)
    known = [value for value in all_values if value is not None]
    return fmean(known) if len(known) == len(all_values) else None


def _resembles_weak_scaling(sizes: Sequence[SizeResult]) -> bool:
    work_fractions = [
        sizes[0].threads / size.threads / scalability
        for size in sizes
        if size.threads > sizes[0].threads and (scalability := size.instruction or size.computation)
    ]
    return bool(work_fractions) and fmean(work_fractions) > _MIN_WEAK_WORK_FRACTION


def _compute_function_scaling(groups: Sequence[Sequence[RunSummary]], weak: bool) -> list[FunctionScaling] | None:
    if any(run.functions is None for group in groups for run in group):
        return None
    ideal_ratio = 1 if weak else groups[0][0].threads / groups[-1][0].threads
    functions = []
    for name in dict.fromkeys(name for group in groups for run in group for name in run.functions or {}):
        times_s = [fmean((run.functions or {}).get(name, 0.0) for run in group) for group in groups]
        functions.append(FunctionScaling(name, times_s, times_s[-1] - ideal_ratio * times_s[0]))
    return sorted(functions, key=lambda function: -function.lost_s)
