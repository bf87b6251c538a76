"""Reads a suite file and validates its tables."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from hpcaudit.bench.templates import find_closest_match
from hpcaudit.errors import HpcauditError

TomlTable = dict[str, Any]
PositiveCount = Annotated[int, Meta(ge=1, le=10**9)]
Scalar = str | int | float | bool

_MAX_SUITE_BYTES = 1_000_000


class ScopeTable(Struct, kw_only=True):
    """Keys allowed at the top level, in a benchmark or in a variant. Inner tables override or extend outer ones."""

    command: str | None = None
    build: str | list[str] = []
    env: dict[str, Scalar] = {}
    modules: str | list[str] = []
    wrapper: str | None = None
    launcher: str | None = None
    ranks: PositiveCount | None = None
    threads: PositiveCount | None = None


class BenchmarkTable(ScopeTable):
    parameters: TomlTable = {}
    figures: TomlTable = {}
    answer: TomlTable | None = None
    variants: TomlTable = {}


class SuiteTable(ScopeTable):
    schema: Annotated[int, Meta(ge=1, le=1)] = 1
    benchmarks: TomlTable = {}
    settings: TomlTable = {}
    job: TomlTable = {}


class SettingsTable(Struct):
    precision: str | float | None = None
    min_runs: Annotated[int, Meta(ge=3)] | None = None
    min_time: str | float | None = None
    budget: str | float | None = None
    runs: PositiveCount | None = None
    warmup: Annotated[int, Meta(ge=0)] | None = None
    timeout: str | float | None = None


class JobTable(Struct):
    time: str | float | None = None
    partition: str | None = None
    account: str | int | None = None
    nodes: PositiveCount | None = None
    ranks: PositiveCount | None = None
    cores: PositiveCount | None = None
    gpus: PositiveCount | None = None
    gres: str | None = None
    exclusive: bool = False
    options: list[str] = []
    template: str | None = None


def read_suite(path: Path) -> TomlTable:
    if path.stat().st_size > _MAX_SUITE_BYTES:
        raise HpcauditError(f"{path} exceeds the size limit of a suite (1 MB). Split it.")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise HpcauditError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise HpcauditError(f"{path} is not valid TOML: {error}.") from error


def convert_table[T: Struct](raw: object, table_type: type[T], key_path: str) -> T:
    """`key_path` is the table's dotted name with a trailing dot, or empty at the top level."""
    if not isinstance(raw, dict):
        raise HpcauditError(f"{key_path[:-1]} must be a table. Write it as [{key_path[:-1]}], with its keys below.")
    for key in raw:
        if key not in table_type.__struct_fields__:
            raise HpcauditError(
                f"unknown key {key_path}{key}. Did you mean {find_closest_match(key, table_type.__struct_fields__)}?"
            )
    try:
        return msgspec.convert(raw, table_type, strict=False)
    except msgspec.ValidationError as error:
        problem, _, key = str(error).replace("`", "").replace(" | null", "").partition(" - at $.")
        problem = problem.lower().replace("object missing required field", "missing key").replace("object", "table")
        raise HpcauditError(f"{(key_path + key).rstrip('.')}: {problem}.") from error
