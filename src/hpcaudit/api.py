"""The Python interface."""

import contextlib
import heapq
import os
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpcaudit.analysis.run_analysis import RunAnalysis, analyse_run
from hpcaudit.errors import HpcauditError
from hpcaudit.execution.output_directory import create_output_directory
from hpcaudit.execution.runner import check_runnable
from hpcaudit.findings.ranking import find_findings
from hpcaudit.importers import recognition
from hpcaudit.model.audit import AuditMetadata, is_audit
from hpcaudit.model.imported import ImportedBenchmark
from hpcaudit.model.machine import Machine
from hpcaudit.model.progress import ProgressCallback
from hpcaudit.model.roofline import Roofline
from hpcaudit.model.run import Run
from hpcaudit.report.model import Report
from hpcaudit.report.table import Table
from hpcaudit.storage.roofline_file import read_roofline
from hpcaudit.storage.run_directory import is_recording, open_run

# Matplotlib and LLVM are imported where they are used, so that `load` does not wait for them.
if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from hpcaudit.analysis.scaling import Scaling
    from hpcaudit.analysis.trace.analyse import Scenario
    from hpcaudit.bench.summary import Benchmark

# Of a run with more launches, only the longest are analysed unless `launch` names one.
_MAX_OTHER_LAUNCHES = 15


def load(
    path: str | os.PathLike[str],
    *,
    focus: str | None = None,
    whole: bool = False,
    what_if: Sequence[Scenario] = (),
    gpu_trace: str | os.PathLike[str] | None = None,
    progress: ProgressCallback | None = None,
    executor: Executor | None = None,
    launch: int | None = None,
) -> Report | Benchmark:
    """What `hpcaudit report` shows, as typed objects and Polars frames.

    `path` is a run's directory, or another tool's file or directory. For a benchmark, the result is a `Benchmark`.
    `focus` names one of the program's regions to report on. With `whole`, the efficiencies cover the time before
    the end of MPI_Init and after the start of MPI_Finalize too. `what_if` lists changes to replay a trace with.
    `gpu_trace` is rocprofv3's output of the same launch, which is merged into the run.
    An `executor`, such as one of `mpi4py.futures`, shares the reading and summarising of a run among its workers.
    `launch` chooses one launch of a run that has several. By default the report is on the main launch, and its
    `other_launches` has the reports on the rest.
    """
    if gpu_trace is not None and (focus or is_audit(Path(path)) or is_benchmark(Path(path))):
        raise HpcauditError("--gpu-trace needs a single run, and cannot be combined with --focus.")
    if is_audit(Path(path)):
        return load_audit(Path(path), focus=focus, whole=whole, what_if=what_if, progress=progress)
    source = _open_path(Path(path), progress, executor)
    if isinstance(source, Run):
        run = source if launch is None else _select_launch(source, launch)
        if gpu_trace is not None:
            from hpcaudit.importers.rocprof.merge import merge_gpu_trace

            run = merge_gpu_trace(run, Path(gpu_trace), progress)
        options: dict[str, Any] = {"focus": focus, "whole": whole, "what_if": what_if}
        analysis = analyse_run(run, progress=progress, **options)
        return build_report(analysis, load_other_launches=partial(_load_other_launches, run, options))
    if focus or whole or what_if:
        raise HpcauditError(f"{path} is a benchmark, which has no regions, window or trace. Omit those options.")
    return source


def _select_launch(run: Run, number: int) -> Run:
    if not 1 <= number <= (launch_count := max(len(run.launches), 1)):
        raise HpcauditError(f"{run.path} has no launch {number}. The last is launch {launch_count}.")
    return run.open_launch(number) if run.open_launch else run


def _load_other_launches(run: Run, options: dict[str, Any]) -> dict[int, Report]:
    others = [launch for launch in run.launches if launch != run.launch]
    reports = {}
    for launch in heapq.nlargest(_MAX_OTHER_LAUNCHES, others, key=lambda launch: launch.elapsed_s):
        other_run = _select_launch(run, launch.number)
        with contextlib.suppress(
            HpcauditError
        ):  # the launch does not have the region of `focus`, or a function of `what_if`
            reports[launch.number] = build_report(analyse_run(other_run, **options))
    return dict(sorted(reports.items()))


def load_audit(directory: Path, **options: Any) -> Report:
    """The options are those of `load`."""
    from hpcaudit.audit.result import analyse_audit
    from hpcaudit.audit.runs import open_audit

    result = analyse_audit(open_audit(directory, **options))
    return build_report(result.analysis, result.scaling, result.metadata, overhead=result.overhead)


class LoadedReport(Report):
    """Adds the members that need the sections and renderers, which themselves depend on `Report`."""

    @property
    def tables(self) -> dict[str, Table]:
        """The tables that the terminal, JSON and HTML reports show, by JSON key."""
        from hpcaudit.report.sections import build_report_blocks

        return {block.key: block for block in build_report_blocks(self) if isinstance(block, Table) and block.row_count}

    def _repr_html_(self) -> str:
        """Jupyter's display hook."""
        from hpcaudit.report.renderers.html.page import render_notebook_html

        return render_notebook_html(self)


def build_report(
    analysis: RunAnalysis, scaling: Scaling | None = None, audit: AuditMetadata | None = None, **report_fields: Any
) -> Report:
    """Derives the findings, and composes them with the results of the earlier stages."""
    values: dict[str, Any] = {field.name: getattr(analysis, field.name) for field in fields(RunAnalysis)}
    values |= report_fields | {"findings": find_findings(analysis, scaling, audit), "scaling": scaling, "audit": audit}
    return LoadedReport(**values)


def load_run(
    path: str | os.PathLike[str],
    *,
    focus: str | None = None,
    whole: bool = False,
    progress: ProgressCallback | None = None,
) -> Report:
    """Like `load`, but raises an error for a benchmark."""
    report = load(path, focus=focus, whole=whole, progress=progress)
    if not isinstance(report, Report):
        raise _build_benchmark_error(path)
    return report


def open_tables(path: Path, progress: ProgressCallback | None = None) -> Run:
    """The tables of a run, whichever tool recorded it. For an audit, those of its most detailed run."""
    if is_audit(path):
        from hpcaudit.audit.runs import open_audit

        return (runs := open_audit(path)).load_run(runs.most_detailed_step)
    if not isinstance(run := _open_path(path, progress), Run):
        raise _build_benchmark_error(path)
    return run


def is_benchmark(path: Path) -> bool:
    return _is_own_benchmark(path) or (not is_recording(path) and recognition.is_benchmark_file(path))


def _is_own_benchmark(path: Path) -> bool:
    if not path.is_dir():
        return False
    from hpcaudit.bench import journal  # imports SciPy

    return journal.is_benchmark(path)


def _open_path(path: Path, progress: ProgressCallback | None, executor: Executor | None = None) -> Run | Benchmark:
    if is_recording(path):
        return open_run(path, progress, executor)
    if _is_own_benchmark(path):
        from hpcaudit.bench import summary

        return summary.load_benchmark(path)
    if not isinstance(source := recognition.import_file(path, progress), ImportedBenchmark):
        return source
    from hpcaudit.bench.imported import convert_timings

    return convert_timings(source, path)


def load_benchmark(path: Path) -> Benchmark:
    """Loads a benchmark that `hpcaudit bench` or another tool saved."""
    if not is_benchmark(path) or isinstance(benchmark := _open_path(path, None), Run):
        raise HpcauditError(f"{path} is not a benchmark. Compare a benchmark with a benchmark, and a run with a run.")
    return benchmark


def _build_benchmark_error(path: str | os.PathLike[str]) -> HpcauditError:
    return HpcauditError(f"{path} is a benchmark, and this needs a run. `report` and `compare` take benchmarks.")


def measure_machine(*, quick: bool = False, **data_sheet: float | None) -> Machine:
    """What `hpcaudit machine` shows. The data sheet may give `ghz`, `fma_units`, `memory_mts` and `memory_channels`."""
    from hpcaudit.roofline.ceilings import gpu, node, peaks

    return gpu.add_gpu_ceilings(node.measure_machine(quick, peaks.DataSheet(**data_sheet)))


def measure_roofline(
    command: Sequence[str], output: str | os.PathLike[str] | None = None, *, machine: Machine | None = None
) -> Roofline:
    """Runs the command twice, as `hpcaudit roofline` does, and records into the new directory `output`."""
    from hpcaudit.roofline.session import RooflineOptions, record_roofline

    check_runnable(command)
    return record_roofline(
        command, create_output_directory(Path(output) if output else None, "roofline"), RooflineOptions(machine)
    )


def load_roofline(path: str | os.PathLike[str]) -> Roofline:
    """Loads the result from a directory that `hpcaudit roofline` wrote."""
    return read_roofline(Path(path))


def plot_roofline(result: Roofline | Machine) -> Figure:
    """For a `Machine`, plots only its ceilings."""
    from hpcaudit.report.plots import roofline

    return roofline.plot_roofline(result)
