"""A benchmark's plan, with all parameters substituted. It is saved, so that a job or --resume needs no suite."""

from msgspec import Struct, field

from hpcaudit.analysis.statistics import EQUIVALENCE_MARGIN
from hpcaudit.execution.journal import PLAN_SCHEMA
from hpcaudit.execution.output_parsing import FigureOfMerit, OutputCheck
from hpcaudit.execution.schedulers.job import Resources

WALL_METRIC = "wall"

_MIN_DEFAULT_TIMEOUT_S = 10.0


class StoppingSettings(Struct, frozen=True):
    """The parameters of the stopping rule. Times apply to each case."""

    precision: float = 0.02
    min_runs: int = 10
    min_time_s: float = 0.5
    budget_s: float = 300.0
    runs: int | None = None
    warmup: int | None = None
    timeout_s: float | None = None

    @property
    def run_timeout_s(self) -> float:
        return self.timeout_s or max(self.budget_s, _MIN_DEFAULT_TIMEOUT_S)

    @property
    def equivalence_margin(self) -> float:
        return min(self.precision, EQUIVALENCE_MARGIN)


class BenchmarkCommand(Struct, frozen=True):
    """`text` is displayed and `argv` is executed. Values in `env` are `string.Template`s over the environment."""

    text: str
    argv: tuple[str, ...]
    env: dict[str, str] = {}
    modules: tuple[str, ...] = ()


class BuildRecipe(Struct, frozen=True):
    """The build steps of one table of the suite. `owner` is the table's dotted name."""

    owner: str
    steps: tuple[BenchmarkCommand, ...]


class Variant(Struct, frozen=True):
    name: str
    command: BenchmarkCommand
    builds: tuple[BuildRecipe, ...] = ()
    launcher: tuple[str, ...] = ()
    ranks: int | None = None
    threads: int | None = None


class BenchmarkCase(Struct, frozen=True):
    """One benchmark with one combination of parameters. Its variants are interleaved, and the first is the baseline."""

    benchmark: str
    variants: tuple[Variant, ...]
    parameters: dict[str, str] = {}
    figures: dict[str, FigureOfMerit] = {}
    output_check: OutputCheck | None = field(default=None, name="answer")


class BenchmarkPlan(Struct, frozen=True):
    cases: tuple[BenchmarkCase, ...]
    directory: str
    settings: StoppingSettings = StoppingSettings()
    resources: Resources = Resources()
    schema: int = PLAN_SCHEMA


def format_case_title(benchmark: str, parameters: dict[str, str]) -> str:
    return " ".join([benchmark, *(f"{name}={value}" for name, value in parameters.items())]).strip()
