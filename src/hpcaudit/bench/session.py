"""Executes or resumes a saved plan on this host: builds the variants, times them and writes the journal."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from hpcaudit.bench.alternation import alternate
from hpcaudit.bench.command_environment import build_command_environment
from hpcaudit.bench.journal import BenchmarkHistory, read_history
from hpcaudit.bench.plan import BenchmarkCase, BenchmarkPlan, BuildRecipe, Variant, format_case_title
from hpcaudit.bench.samples import CaseSamples
from hpcaudit.bench.stopping import StoppingRule
from hpcaudit.errors import HpcauditError
from hpcaudit.execution.events import CaseStart, JournalEvent, PreparedVariant, RunFailure, RunTiming
from hpcaudit.execution.journal import Journal, open_journal
from hpcaudit.execution.output_parsing import evaluate_run
from hpcaudit.execution.process import RunOptions
from hpcaudit.execution.provenance import describe_programs, describe_session
from hpcaudit.execution.runner import run_process
from hpcaudit.execution.schedulers.launchers import build_launcher_argv
from hpcaudit.execution.spawner import Spawner, find_program

_BUILD_TIMEOUT_S = 6 * 3600
# An interruption loses the runs of the current batch, which matters little after this many rounds.
_MIN_ROUNDS_FOR_BATCHING = 100


@dataclass(frozen=True)
class BenchmarkProgress:
    """Has a `build_step` while the case is being built, and `samples` and `rule` while it is being timed."""

    plan: BenchmarkPlan
    case_index: int
    build_step: str | None = None
    samples: CaseSamples | None = None
    rule: StoppingRule | None = None


def check_programs(plan: BenchmarkPlan) -> None:
    """Rejects a plan with a missing program, unless a build step or module may still provide it."""
    checked_programs: set[str] = set()
    for case in plan.cases:
        for variant in case.variants:
            if variant.builds or variant.command.modules:
                return
            for program in {_build_argv(variant)[0], variant.command.argv[0]} - checked_programs:
                if not find_program(program, build_command_environment(variant.command), Path(plan.directory)):
                    advice = "Check its path." if case.benchmark else "Check its path, and put each command in quotes."
                    raise HpcauditError(f"{program} was not found, or is not executable. {advice}")
                checked_programs.add(program)


def format_plan_steps(plan: BenchmarkPlan) -> Iterator[str]:
    """The output of --dry-run: one line for each build step and command."""
    latest_builds: dict[str, BuildRecipe] = {}
    for case in plan.cases:
        yield f"# {format_case_title(case.benchmark, case.parameters) or 'interleaved'}"
        for variant in case.variants:
            for build in variant.builds:
                if latest_builds.get(build.owner) != build:
                    latest_builds[build.owner] = build
                    yield from (f"{step.text}  # build" for step in build.steps)
        for variant in case.variants:
            launcher = shlex.join(build_launcher_argv(variant.launcher, variant.ranks, variant.threads))
            yield f"{launcher} {variant.command.text}".strip() + (f"  # {variant.name}" if case.benchmark else "")


def run_plan(directory: Path, on_progress: Callable[[BenchmarkProgress], None] = lambda _: None) -> BenchmarkHistory:
    """Runs the pending cases. `on_progress` is called between runs, never during one."""
    with open_journal(directory) as journal:
        history = read_history(directory)
        for event in _BenchmarkSession(history, journal, on_progress).generate_events():
            journal.append_event(event)
    return history


class _BenchmarkSession:
    def __init__(
        self, history: BenchmarkHistory, journal: Journal, on_progress: Callable[[BenchmarkProgress], None]
    ) -> None:
        self._history, self._journal, self._on_progress = history, journal, on_progress
        self._plan, self._working_directory = history.plan, Path(history.plan.directory)
        self._latest_builds: dict[str, tuple[BuildRecipe, RunFailure | None]] = {}

    def generate_events(self) -> Iterator[JournalEvent]:
        if not self._working_directory.is_dir():
            raise HpcauditError(f"the commands run in {self._working_directory}, which does not exist on this host.")
        if case_indices := self._history.list_pending_cases():
            self._history.sessions.append(describe_session(self._working_directory))
            yield self._history.sessions[-1]
            for self._case_index in case_indices:
                with ExitStack() as stack:
                    yield from self._run_case(self._plan.cases[self._case_index], stack)

    def _run_case(self, case: BenchmarkCase, stack: ExitStack) -> Iterator[JournalEvent]:
        spawners: dict[int, Spawner] = {}
        preparations = [self._prepare_variant(case, index, spawners, stack) for index in range(len(case.variants))]
        start = CaseStart(self._case_index, self._can_continue(preparations))
        samples, rule = self._history.start_case(start), StoppingRule(self._plan.settings)
        progress = BenchmarkProgress(self._plan, self._case_index, None, samples, rule)
        for event in (start, *preparations):
            samples.apply_event(event)
            yield event

        def run_variant(variant: int) -> RunTiming | RunFailure:
            if not spawners[variant].has_buffered_results:
                self._report_progress(progress)
            can_batch = len(case.variants) == 1 and len(samples.rounds) >= _MIN_ROUNDS_FOR_BATCHING
            result = spawners[variant].run_command(rule.count_certain_rounds(samples) if can_batch else 1)
            return evaluate_run(result, variant, case.figures, case.output_check)

        yield from alternate(run_variant, samples, rule, case.output_check)

    def _report_progress(self, progress: BenchmarkProgress) -> None:
        self._journal.flush_events()
        self._on_progress(progress)

    def _can_continue(self, preparations: list[PreparedVariant | RunFailure]) -> bool:
        """Earlier runs of the case are comparable only if the host, git revision and executables are unchanged."""
        samples, current = self._history.samples.get(self._case_index), self._history.sessions[-1]
        previous = self._history.case_sessions.get(self._case_index)
        return (
            samples is not None
            and previous is not None
            and not samples.failures
            and (previous.host, previous.git_revision) == (current.host, current.git_revision)
            and list(samples.prepared.values()) == preparations
        )

    def _prepare_variant(
        self, case: BenchmarkCase, index: int, spawners: dict[int, Spawner], stack: ExitStack
    ) -> PreparedVariant | RunFailure:
        variant = case.variants[index]
        for recipe in variant.builds:
            if failure := self._update_build(recipe):
                return RunFailure(index, "build_failed", failure.reason, failure.output)
        options = RunOptions(
            self._plan.settings.run_timeout_s,
            self._working_directory,
            capture="all" if case.figures or case.output_check else "stderr_tail",
        )
        try:
            argv, environment = _build_argv(variant), build_command_environment(variant.command)
            spawners[index] = stack.enter_context(Spawner(argv, environment, options))
        except HpcauditError as error:
            return RunFailure(index, "failed", str(error))
        return describe_programs(index, argv, environment, self._working_directory)

    def _update_build(self, recipe: BuildRecipe) -> RunFailure | None:
        """A table's build steps run again only if a parameter has changed them."""
        latest = self._latest_builds.get(recipe.owner)
        if latest is None or latest[0] != recipe:
            latest = self._latest_builds[recipe.owner] = recipe, self._run_build_steps(recipe)
        return latest[1]

    def _run_build_steps(self, recipe: BuildRecipe) -> RunFailure | None:
        options = RunOptions(_BUILD_TIMEOUT_S, self._working_directory)
        for step in recipe.steps:
            self._report_progress(BenchmarkProgress(self._plan, self._case_index, step.text))
            try:
                outcome = evaluate_run(run_process(step.argv, build_command_environment(step), options), 0, {})
            except HpcauditError as error:
                outcome = RunFailure(0, "failed", str(error))
            if isinstance(outcome, RunFailure):
                return RunFailure(0, "build_failed", f"`{step.text}`: {outcome.reason}", outcome.output)
        return None


def _build_argv(variant: Variant) -> list[str]:
    return [*build_launcher_argv(variant.launcher, variant.ranks, variant.threads), *variant.command.argv]
