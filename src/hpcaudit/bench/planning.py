"""Turns a suite, or a list of commands, into a plan."""

import itertools
import math
import re
import shlex
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import structs

from hpcaudit.bench.plan import (
    WALL_METRIC,
    BenchmarkCase,
    BenchmarkCommand,
    BenchmarkPlan,
    BuildRecipe,
    StoppingSettings,
    Variant,
)
from hpcaudit.bench.suite import (
    BenchmarkTable,
    JobTable,
    Scalar,
    ScopeTable,
    SettingsTable,
    SuiteTable,
    TomlTable,
    convert_table,
    read_suite,
)
from hpcaudit.bench.templates import fill_text, make_command, split_words
from hpcaudit.errors import HpcauditError
from hpcaudit.execution.output_parsing import FigureOfMerit, OutputCheck
from hpcaudit.execution.quantities import parse_duration_s, parse_fraction
from hpcaudit.execution.schedulers.job import Resources

_MAX_COMBINATIONS = 10_000
_MAX_VARIANTS = 200  # each keeps four file descriptors open, and RLIMIT_NOFILE is usually 1,024


def plan_suite(path: Path) -> BenchmarkPlan:
    raw = read_suite(path)
    try:
        suite = convert_table(raw, SuiteTable, "")
        if not suite.benchmarks:
            raise HpcauditError("there is no benchmark. Add a table [benchmarks.NAME] with a command.")
        cases: list[BenchmarkCase] = []
        for name, table in suite.benchmarks.items():
            benchmark = convert_table(table, BenchmarkTable, f"benchmarks.{name}.")
            cases += _expand_cases(
                name, suite, benchmark, _MAX_COMBINATIONS - sum(len(case.variants) for case in cases)
            )
        return apply_options(
            BenchmarkPlan(tuple(cases), str(path.parent.resolve())), suite.settings, suite.job, in_suite=True
        )
    except HpcauditError as error:
        raise HpcauditError(f"{path}: {error}") from error


def plan_commands(
    commands: Sequence[str],
    parameters: Mapping[str, list[str]] | None = None,
    figures: TomlTable | None = None,
    answer: TomlTable | None = None,
) -> BenchmarkPlan:
    """Each command is a variant, named by its text. They run in the current directory."""
    occurrences: Counter[str] = Counter()
    variants = {}
    for command in commands:
        if not command.strip():
            raise HpcauditError("a command is empty. Put each command in quotes, as in: hpcaudit bench 'sleep 0.1'")
        occurrences[command] += 1
        variants[command + (f" (#{occurrences[command]})" if occurrences[command] > 1 else "")] = {"command": command}
    benchmark = BenchmarkTable(
        parameters=dict(parameters or {}), figures=figures or {}, answer=answer, variants=variants
    )
    return BenchmarkPlan(tuple(_expand_cases("", SuiteTable(), benchmark, _MAX_COMBINATIONS)), str(Path.cwd()))


def apply_options(plan: BenchmarkPlan, settings: TomlTable, job: TomlTable, *, in_suite: bool = False) -> BenchmarkPlan:
    """Overrides `plan` with `settings` and `job`, which have the keys of a suite's [settings] and [job]."""
    return structs.replace(
        plan,
        settings=_override_settings(plan.settings, settings, "settings." if in_suite else "--"),
        resources=override_resources(plan.resources, job, "job." if in_suite else "--", Path(plan.directory)),
    )


def _override_settings(settings: StoppingSettings, raw: TomlTable, key_path: str) -> StoppingSettings:
    table = convert_table(raw, SettingsTable, key_path)
    changes: dict[str, Any] = {key: getattr(table, key) for key in ("min_runs", "runs", "warmup") if key in raw}
    if table.precision is not None:
        changes["precision"] = parse_fraction(table.precision, f"{key_path}precision")
    for key in ("min_time", "budget", "timeout"):
        if key in raw:
            changes[f"{key}_s"] = parse_duration_s(raw[key], key_path + key)
    for key in ("precision", "budget_s", "timeout_s"):
        if changes.get(key) == 0:
            raise HpcauditError(f"{key_path}{key.removesuffix('_s')} must be above zero.")
    return structs.replace(settings, **changes)


def override_resources(resources: Resources, raw: TomlTable, key_path: str, directory: Path) -> Resources:
    table = convert_table(raw, JobTable, key_path)
    changes = {key: getattr(table, key) for key in raw if key != "time"}
    if table.time is not None:
        # A bare number would be minutes to Slurm, and seconds everywhere else in a suite.
        changes["time_s"] = max(1.0, parse_duration_s(table.time, f"{key_path}time", needs_unit=True))
    if table.account is not None:
        changes["account"] = str(table.account)
    if "options" in raw:
        changes["options"] = tuple(table.options)
    if table.template is not None:
        changes["template"] = (directory / table.template).read_text(encoding="utf-8-sig", errors="replace")
    return Resources(**vars(resources) | changes)


def _expand_cases(
    name: str, suite: SuiteTable, benchmark: BenchmarkTable, max_combinations: int
) -> list[BenchmarkCase]:
    key_path = f"benchmarks.{name}." if name else ""
    scopes = {
        variant: convert_table(table, ScopeTable, f"{key_path}variants.{variant}.")
        for variant, table in benchmark.variants.items()
    }
    if len(scopes) > _MAX_VARIANTS:
        raise HpcauditError(
            f"at most {_MAX_VARIANTS} commands or variants can be interleaved. Use a parameter instead."
        )
    choices = {
        key: _parse_parameter_values(key, raw, f"{key_path}parameters.{key}")
        for key, raw in benchmark.parameters.items()
    }
    if math.prod(map(len, choices.values())) * max(1, len(scopes)) > max_combinations:
        raise HpcauditError(f"there are over {_MAX_COMBINATIONS:,} combinations of variants and parameters. Use fewer.")
    figures = {key: parse_figure_table(key, raw, f"{key_path}figures.{key}.") for key, raw in benchmark.figures.items()}
    answer = None if benchmark.answer is None else _parse_output_check(benchmark.answer, f"{key_path}answer.")
    outer: dict[str, ScopeTable] = {"": suite, key_path: benchmark}
    nestings = {variant: outer | {f"{key_path}variants.{variant}.": scope} for variant, scope in scopes.items()}
    cases = []
    for combination in itertools.product(*choices.values()):
        parameters = dict(zip(choices, combination, strict=True))
        variants = tuple(
            _build_variant(variant, nesting, parameters, in_suite=bool(name))
            for variant, nesting in (nestings or {name: outer}).items()
        )
        cases.append(BenchmarkCase(name, variants, parameters, figures, answer))
    return cases


def _build_variant(
    name: str, nesting: Mapping[str, ScopeTable], parameters: Mapping[str, str], in_suite: bool
) -> Variant:
    """`nesting` maps the dotted name of each enclosing table to that table, outermost first."""

    def get_innermost(key: str) -> tuple[Any, str]:
        for key_path, scope in reversed(list(nesting.items())):
            if getattr(scope, key) is not None:
                return getattr(scope, key), key_path + key if in_suite else "a command"
        return None, list(nesting)[-1] + key

    ranks, threads = (int(parameters.get(key) or get_innermost(key)[0] or 0) or None for key in ("ranks", "threads"))
    counts = {key: str(count) for key, count in (("ranks", ranks), ("threads", threads)) if count}
    values = {"python": sys.executable, **counts, **parameters}
    env = {"OMP_NUM_THREADS": str(threads)} if threads else {}
    modules: tuple[str, ...] = ()
    builds = []

    def add_environment(command: BenchmarkCommand) -> BenchmarkCommand:
        return structs.replace(command, env=env | command.env, modules=modules)

    for key_path, scope in nesting.items():
        env |= _build_environment(scope.env, values, f"{key_path}env")
        modules += tuple(fill_text(module, values, f"{key_path}modules") for module in _convert_to_list(scope.modules))
        if steps := [
            make_command(step, values, f"{key_path}build") for step in _convert_to_list(scope.build) if step.strip()
        ]:
            builds.append(BuildRecipe(key_path, tuple(map(add_environment, steps))))

    template, key_path = get_innermost("command")
    if not (template or "").strip():
        raise HpcauditError(f"{key_path} is missing or empty. Give the command to time.")
    command = make_command(template, values if in_suite or parameters else None, key_path)
    wrapper, launcher = (
        split_words(words or "", values, words_key_path)
        for words, words_key_path in map(get_innermost, ("wrapper", "launcher"))
    )
    command = BenchmarkCommand(f"{shlex.join(wrapper)} {command.text}".strip(), wrapper + command.argv, command.env)
    if not in_suite:
        ranks = None  # a command line names its own launcher
    return Variant(name, add_environment(command), tuple(builds), launcher, ranks, threads)


def _build_environment(table: Mapping[str, Scalar], values: Mapping[str, str], key_path: str) -> dict[str, str]:
    literal_values = {name: value.replace("$", "$$") for name, value in values.items()}
    for key, value in table.items():
        if not re.fullmatch(r"[^=\0]+", key) or "\0" in str(value):
            raise HpcauditError(f"{key_path}: {key!r} = {value!r} cannot be an environment variable.")
    return {key: fill_text(_format_scalar(value), literal_values, f"{key_path}.{key}") for key, value in table.items()}


def _parse_parameter_values(name: str, raw: object, key_path: str) -> list[str]:
    values = raw if isinstance(raw, list) else [raw]
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise HpcauditError(f"{key_path} cannot be a parameter's name. Use letters, digits and underscores.")
    if not values or not all(isinstance(value, Scalar) for value in values):
        raise HpcauditError(f"{key_path} must be a list of numbers or strings, such as [100, 1000].")
    choices = list(dict.fromkeys(map(_format_scalar, values)))
    if name in ("ranks", "threads") and not all(re.fullmatch(r"[1-9]\d{0,8}", choice) for choice in choices):
        raise HpcauditError(f"{key_path} must be whole numbers from 1 up.")
    return choices


def parse_figure_table(name: str, raw: object, key_path: str) -> FigureOfMerit:
    figure = convert_table(raw, FigureOfMerit, key_path)
    if name == WALL_METRIC:
        raise HpcauditError(f"{key_path[:-1]} has the name of the wall time. Choose another.")
    if figure.skip < 0:
        raise HpcauditError(f"{key_path}skip cannot be negative.")
    _check_regex(figure.regex, key_path)
    return figure


def _parse_output_check(raw: TomlTable, key_path: str) -> OutputCheck:
    answer = convert_table(raw, OutputCheck, key_path)
    if not 0 <= answer.tolerance < 1:
        raise HpcauditError(f"{key_path}tolerance is relative, and must lie from 0 to below 1, such as 1e-9.")
    if answer.regex is not None:
        _check_regex(answer.regex, key_path)
    elif answer.tolerance:
        raise HpcauditError(f"{key_path}tolerance needs a regex that picks out the numbers to compare.")
    return answer


def _check_regex(regex: str, key_path: str) -> None:
    try:
        groups = re.compile(regex).groups
    except re.error as error:
        raise HpcauditError(f"{key_path}regex is not a regular expression: {error}.") from error
    if groups != 1:
        raise HpcauditError(rf"{key_path}regex needs exactly one group, around the value, as in 'time: (\S+)'.")


def _convert_to_list(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else value


def _format_scalar(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
