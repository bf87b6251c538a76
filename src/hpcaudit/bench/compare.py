"""Pairs the metrics of two saved benchmarks."""

from collections.abc import Iterator

from hpcaudit.analysis.comparison.changes import Change, ComparedMetric, Comparison, compare_metric
from hpcaudit.bench.plan import WALL_METRIC
from hpcaudit.bench.summary import Benchmark, CaseResult, VariantResult
from hpcaudit.errors import HpcauditError

type _Key = tuple[str, frozenset[tuple[str, str]], str]
type _Entry = tuple[CaseResult, VariantResult]


def compare_benchmarks(before: Benchmark, after: Benchmark) -> Comparison:
    """Results are paired by benchmark, parameters and variant. If each side has one result, names are ignored."""
    old, new = _index_results(before), _index_results(after)
    if len(old) == len(new) == 1:
        new = dict(zip(old, new.values(), strict=True))
    if not old.keys() & new.keys():
        raise HpcauditError(f"{before.path} and {after.path} share no command or variant. Compare runs of one suite.")
    changes = [change for key in old if key in new for change in _compare_results(old[key], new[key])]
    failures = [f"{name} has no result in B" for name in _list_unmatched_names(old, new)]
    warnings = [f"{failure}." for failure in failures]
    warnings += [f"{name} has no result in A." for name in _list_unmatched_names(new, old)]
    warnings += [f"{side.path} is unfinished." for side in (before, after) if not side.complete]
    machines = [{(session.cpu, session.cpus) for session in side.sessions} for side in (before, after)]
    if all(machines) and machines[0] != machines[1]:
        warnings.append("A and B ran on different processors, or different numbers of them.")
    return Comparison("benchmarks", [before.path], [after.path], {"comparisons": changes}, failures, warnings)


def _index_results(benchmark: Benchmark) -> dict[_Key, _Entry]:
    return {
        (case.benchmark, frozenset(case.parameters.items()), result.variant): (case, result)
        for case in benchmark.cases
        for result in case.results
    }


def _list_unmatched_names(entries: dict[_Key, _Entry], others: dict[_Key, _Entry]) -> list[str]:
    """The names of the `entries` that have measurements while their counterparts in `others` have none."""
    measured_keys = {key for key, (_, result) in others.items() if result.measures}
    return [_format_name(*entry) for key, entry in entries.items() if entry[1].measures and key not in measured_keys]


def _format_name(case: CaseResult, result: VariantResult) -> str:
    return case.title if result.variant == case.benchmark else f"{case.title} {result.variant}".strip()


def _compare_results(old: _Entry, new: _Entry) -> Iterator[Change]:
    (old_case, old_result), (case, result), name = old, new, _format_name(*new)
    for metric_name, after in result.measures.items():
        before, figure = old_result.measures.get(metric_name), case.figures.get(metric_name)
        unit = figure.unit if figure else "s"
        if before and (metric_name == WALL_METRIC or old_case.figures[metric_name].unit == unit):
            labels = {"name": name, "command": result.command, "baseline": old_result.command}
            labels |= {"metric": metric_name, "unit": unit}
            metric = ComparedMetric(
                f"{name}: {metric_name}", unit, bool(figure and figure.higher_is_better), None, labels
            )
            yield compare_metric(metric, before.rounds, after.rounds)
