"""Loads the sets of runs that `compare` and `scaling` are given, and passes them to the analysis."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from hpcaudit.analysis.comparison.changes import Comparison
from hpcaudit.analysis.comparison.imported import compare_imported_metrics
from hpcaudit.analysis.comparison.runs import compare_runs
from hpcaudit.analysis.run_analysis import RunAnalysis
from hpcaudit.analysis.run_summary import RunSummary, summarise_run
from hpcaudit.analysis.scaling import Scaling, analyse_scaling
from hpcaudit.api import is_benchmark, load_benchmark, load_run
from hpcaudit.audit.plan import read_audit_plan
from hpcaudit.audit.runs import open_audit
from hpcaudit.bench.compare import compare_benchmarks
from hpcaudit.errors import HpcauditError
from hpcaudit.importers.recognition import find_results
from hpcaudit.model.audit import is_audit
from hpcaudit.storage.run_directory import is_recording, list_run_directories


def compare_paths(before: Path, after: Path, focus: str | None = None) -> Comparison:
    """Each path is a benchmark, a run, an audit, or a directory of runs or audits that are repeats."""
    if is_benchmark(before) or is_benchmark(after):
        if focus:
            raise HpcauditError("a benchmark has no regions. Omit --focus.")
        return compare_benchmarks(load_benchmark(before), load_benchmark(after))
    old, new = (list(_iterate_repeats(path, focus)) for path in (before, after))
    if len(old) == len(new) == 1 and None in (old[0].run.elapsed_s, new[0].run.elapsed_s):
        return compare_imported_metrics(old[0], new[0])
    return compare_runs(*(_remove_duplicates([*map(summarise_run, side)]) for side in (old, new)))


def analyse_scaling_paths(
    paths: Sequence[Path], *, weak: bool | None, targets: Sequence[int], focus: str | None, whole: bool
) -> Scaling:
    """If `weak` is None, the scaling is weak only if every path is a weak-scaling audit."""
    if weak is None:
        weak = all(is_audit(path) and read_audit_plan(path).weak for path in _expand_audits(paths))
    return analyse_scaling(load_run_summaries(paths, focus=focus, whole=whole), weak, targets)


def load_run_summaries(paths: Sequence[Path], *, focus: str | None = None, whole: bool = False) -> list[RunSummary]:
    """The runs for a scaling table. An audit contributes its profiled runs of every size."""
    summaries = []
    for path in _expand_audits(paths):
        if is_audit(path):
            summaries += open_audit(path, focus=focus, whole=whole).build_scaling_summaries()
            continue
        for analysis in (load_run(run, focus=focus, whole=whole) for run in _list_runs(path)):
            if {"ranks", "threads"} <= analysis.source.missing_fields:
                raise HpcauditError(
                    f"{analysis.run.path} does not say how many ranks or threads ran. Use `compare` on it."
                )
            summaries.append(summarise_run(analysis, functions_in_window=True))
    return _remove_duplicates(summaries)


def _iterate_repeats(path: Path, focus: str | None) -> Iterator[RunAnalysis]:
    """An audit contributes the profiled runs of its largest size."""
    for result_path in _expand_audits([path]):
        if is_audit(result_path):
            audit = open_audit(result_path, focus=focus)
            yield from map(audit.analyse_run, audit.profiled_steps)
        else:
            yield from (load_run(run, focus=focus) for run in _list_runs(result_path))


def _remove_duplicates(summaries: Sequence[RunSummary]) -> list[RunSummary]:
    """A run that is named twice would look like a repeat without noise."""
    return list({summary.path.resolve(): summary for summary in summaries}.values())


def _list_runs(path: Path) -> list[Path]:
    runs = list_run_directories(path)
    return (find_results(path) or runs) if runs == [path] and path.is_dir() and not is_recording(path) else runs


def _expand_audits(paths: Sequence[Path]) -> list[Path]:
    """Replaces each directory of audits with the audits in it."""
    return [member for path in paths for member in sorted(filter(is_audit, path.glob("*/"))) or [path]]
