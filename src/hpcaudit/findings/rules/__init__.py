"""One rule for each kind of finding. A module of this package is discovered by its name, which is the kind."""

import importlib
import pkgutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from hpcaudit.findings.evidence import Evidence
from hpcaudit.model.finding import Finding

type Check = Callable[[Evidence], Iterator[Finding]]

# Threads that compete for CPUs inflate every kind of waiting time.
CPU_SHARING_KINDS = ("oversubscription", "bad_pinning")


@dataclass(frozen=True)
class Rule:
    check: Check
    title: str
    causes: tuple[str, ...]
    is_additive: bool


_RULES: dict[str, Rule] = {}


def register_rule(title: str, *, causes: tuple[str, ...] = (), is_additive: bool = False) -> Callable[[Check], Check]:
    """Decorates the function that yields a module's findings.

    `title` names the problem in the report's headline. `causes` are the kinds of which this one can be a symptom:
    their gains are subtracted from its gain. With `is_additive`, the rule yields one finding per source location,
    and their gains do not overlap.
    """

    def register(check: Check) -> Check:
        _RULES[check.__module__.rpartition(".")[2]] = Rule(check, title, causes, is_additive)
        return check

    return register


def discover_rules() -> dict[str, Rule]:
    """The rules by kind."""
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return _RULES
