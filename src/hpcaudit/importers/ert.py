"""The roofline.json of the Empirical Roofline Tool."""

from typing import Any

import msgspec

from hpcaudit.importers.builders.run_builder import RunBuilder
from hpcaudit.importers.parsing.input_file import InputFile
from hpcaudit.model.imported import ImportedCeiling
from hpcaudit.model.run import Run


class _CeilingGroup(msgspec.Struct):
    data: list[list[str | float | None]] = []
    metadata: dict[str, Any] = {}


class _ErtSection(msgspec.Struct):
    gbytes: _CeilingGroup = msgspec.field(default_factory=_CeilingGroup)
    gflops: _CeilingGroup = msgspec.field(default_factory=_CeilingGroup)
    metadata: dict[str, Any] = {}


class _ErtDocument(msgspec.Struct):
    empirical: _ErtSection = msgspec.field(default_factory=_ErtSection)
    spec: _ErtSection = msgspec.field(default_factory=_ErtSection)


def read_ert_ceilings(source: InputFile) -> Run:
    document = source.read_json(_ErtDocument)
    run = RunBuilder(source, f"ERT {document.empirical.metadata.get('ERT_VERSION', '')}".strip())
    run.imported.ceilings = [
        ImportedCeiling(
            str(entry[0]),
            source.parse_metric(entry[1], str(entry[0])),
            unit,
            _get_thread_count(source, group),
            measured,
        )
        for section, measured in ((document.empirical, True), (document.spec, False))
        for group, unit in ((section.gflops, "GFLOP/s"), (section.gbytes, "GB/s"))
        for entry in group.data
        if len(entry) == 2
    ]
    if not run.imported.ceilings:
        raise source.build_error("is an ERT result without any ceiling. ERT may not have finished.")
    return run.build_run()


def _get_thread_count(source: InputFile, group: _CeilingGroup) -> int | None:
    processes, threads = (group.metadata.get(key, 1) for key in ("MPI_PROCS", "OPENMP_THREADS"))
    is_reported = group.metadata.keys() & {"MPI_PROCS", "OPENMP_THREADS"} and "GPU_THREADS" not in group.metadata
    if not (is_reported and isinstance(processes, int) and isinstance(threads, int)):
        return None
    return source.parse_count(processes * threads, "the threads")
