"""Parses TALP's JSON, CSV and text output, from DLB 3.0 on, into records with the JSON keys of DLB 3.5."""

import re
from typing import Any

import msgspec

from hpcaudit.importers.parsing.delimited import read_csv_rows
from hpcaudit.importers.parsing.input_file import InputFile, scale_optional, split_complete_lines

RegionRecord = dict[str, Any]

_UNITS_NS = {"": 1, "ns": 1, "us": 1e3, "ms": 1e6, "s": 1e9, "seconds": 1e9}
# The labels that the text has had for each key. A nested label is prefixed with its section, such as "mpi" or "device".
_LABELS = {
    "numCpus": ["number of cpus"],
    "numMpiRanks": ["number of mpi processes", "number of ranks"],
    "numNodes": ["number of nodes"],
    "numGpus": ["number of gpus"],
    "numMeasurements": ["number of measurements"],
    "cycles": ["cycles", "number of cycles (total)"],
    "instructions": ["instructions", "number of instructions (t.)"],
    "elapsedTime": ["elapsed time"],
    "usefulTime": ["useful time", "useful cpu time (total)"],
    "mpiTime": ["mpi time"],
    "parallelEfficiency": ["parallel efficiency"],
    "mpiParallelEfficiency": ["mpi parallel efficiency"],
    "mpiCommunicationEfficiency": ["mpi communication efficiency", "communication eff."],
    "mpiLoadBalance": ["mpi load balance", "load balance"],
    "mpiLoadBalanceIn": ["mpi load balance in", "mpi in", "lb_in"],
    "mpiLoadBalanceOut": ["mpi load balance out", "mpi out", "lb_out"],
    "ompParallelEfficiency": ["openmp parallel efficiency"],
    "ompLoadBalance": ["openmp load balance"],
    "ompSchedulingEfficiency": ["openmp scheduling efficiency"],
    "ompSerializationEfficiency": ["openmp serialization efficiency", "openmp coverage efficiency"],
    "deviceOffloadEfficiency": ["device offload efficiency"],
    "gpuRuntimeTime": ["gpu runtime time"],
    "gpuUsefulTime": ["device useful time"],
    "gpuCommunicationTime": ["device communication time"],
    "maxGpuUsefulTime": ["device max useful time"],
    "maxGpuActiveTime": ["device max active time"],
    "gpuParallelEfficiency": ["device parallel efficiency"],
    "gpuLoadBalance": ["device load balance"],
    "gpuCommunicationEfficiency": ["device communication efficiency"],
    "gpuOrchestrationEfficiency": ["device orchestration efficiency"],
}
_KEY_BY_LABEL = {label: key for key, labels in _LABELS.items() for label in labels}
# The keys of DLB 3.4 and earlier.
_OLD_KEYS = {
    "numRanks": "numMpiRanks",
    "usefulCpuTotal": "usefulTime",
    "communicationEfficiency": "mpiCommunicationEfficiency",
    "loadBalance": "mpiLoadBalance",
    "lbIn": "mpiLoadBalanceIn",
    "lbOut": "mpiLoadBalanceOut",
}
OPENMP_IDLE_KEYS = ("ompLoadImbalanceTime", "ompSchedulingTime", "ompSerializationTime", "ompOutsideParallelTime")
_CSV_COLUMNS = (
    "name",
    "mpiWorkerIdleTime",
    "minMpiNormdProc",
    "minMpiNormdNode",
    *OPENMP_IDLE_KEYS,
    *_LABELS,
    *_OLD_KEYS,
)
_LINE = re.compile(r"(DLB\[[^\]]*\])?[^#]*#{3,} ?(.*)")


class TalpDocument(msgspec.Struct):
    version: str = msgspec.field(name="dlbVersion", default="")
    regions: dict[str, RegionRecord] = msgspec.field(name="Application", default_factory=dict)
    region_list: list[RegionRecord] = msgspec.field(name="popMetrics", default_factory=list)
    raw_region_list: list[RegionRecord] = msgspec.field(name="popRaw", default_factory=list)
    processes: dict[str, list[RegionRecord]] = msgspec.field(name="Process", default_factory=dict)


def read_document(source: InputFile) -> TalpDocument:
    """Returns a document whose `regions` is filled, whichever form the file has."""
    head = next(source.iter_blocks(4096), b"")
    if head.startswith(b"{"):
        document = source.read_json(TalpDocument)
    elif b"Monitoring Region" in head.partition(b"\n")[0]:
        document = _parse_text(source)
    else:
        rows = list(read_csv_rows(source, _CSV_COLUMNS, has_user_labels=True))
        document = TalpDocument(region_list=rows[:-1] if _is_total_row(source, rows) else rows)
    if not document.regions:
        # TALP appends each run to an existing CSV file, and a job's output may hold several runs.
        runs, raw_runs = (_split_runs(records) for records in (document.region_list, document.raw_region_list))
        index = source.select_report(list(range(len(runs))))
        raw_records = raw_runs[index] if len(raw_runs) == len(runs) else {}
        document.regions = {name: record | raw_records.get(name, {}) for name, record in runs[index].items()}
    return document


def _is_total_row(source: InputFile, rows: list[dict[str, str]]) -> bool:
    """Whether the last row is a spreadsheet's sum, and not a region that the user named "Total"."""
    if len(rows) < 2 or not re.fullmatch(r"(grand )?totals?:?|sum|", rows[-1].get("name", ""), re.IGNORECASE):
        return False
    *times_ns, total_ns = (source.parse_metric(row.get("elapsedTime"), "elapsedTime") or 0 for row in rows)
    return abs(sum(times_ns) - total_ns) <= 1e-6 * total_ns


def _split_runs(records: list[RegionRecord]) -> list[dict[str, RegionRecord]]:
    """A new run begins where a region's name repeats."""
    runs: list[dict[str, RegionRecord]] = [{}]
    for record in records:
        if (name := str(record.get("name"))) in runs[-1]:
            runs.append({})
        runs[-1][name] = {_OLD_KEYS.get(key, key): value for key, value in record.items()}
    return runs


def _parse_text(source: InputFile) -> TalpDocument:
    document, record = TalpDocument(), None
    process, section = None, ""
    # An efficiency has two decimals, so it is complete even without its newline.
    lines = split_complete_lines(re.sub(r"(?<=\d\.\d\d)\Z", "\n", source.read_text()))
    for line_process, text in (match.groups() for line in lines if "###" in line and (match := _LINE.match(line))):
        if title := re.match(r"Monitoring Region (POP Metrics|App Summary|POP Raw Data)", text):
            record, process, section = RegionRecord(), line_process, ""
            (document.raw_region_list if title[1].endswith("Data") else document.region_list).append(record)
        # Other ranks print their own summaries at the same time.
        elif record is None or line_process != process:
            continue
        elif re.match(r"Monitoring Region|TALP |Extended Report", text):
            record = None
        else:
            section = _parse_text_line(source, text, section, record)
    return document


def _parse_text_line(source: InputFile, text: str, section: str, record: RegionRecord) -> str:
    """Stores the line's metric in `record`, and returns the section that the next line is in."""
    label, separator, value = text.partition(":")
    label = label.strip(" -#\t").lower().removesuffix(" (ns)")
    if not separator:
        if label in ("", "no data") or label.startswith("mpi time normalized"):
            return section
        if re.fullmatch(r"host( metrics)?", label):
            return ""
        return "device" if re.fullmatch(r"(\w+ )?device( metrics)?", label) else f"[{label}]"
    if label == "name":
        record["name"] = value.strip()
        return section
    # The host's labels recur in other sections, so only "mpi" and "openmp", which are parts of it, may fall back.
    is_host = section in ("", "mpi", "openmp")
    is_unambiguous = is_host or (section == "device" and label.startswith("device "))
    if key := _KEY_BY_LABEL.get(f"{section} {label}") or (is_unambiguous and _KEY_BY_LABEL.get(label)):
        number, _, unit = value.strip().partition(" ")
        if unit not in _UNITS_NS:
            raise source.build_error(f"has the unknown unit {unit[:20]!r} for '{label}'.")
        record[key] = scale_optional(source.parse_metric(number, label), _UNITS_NS[unit])
    elif re.search("efficiency|balance", label):
        source.add_warning(f"TALP's metric '{f'{section} {label}'.strip()}' is not known, and is omitted.")
    return label.split()[0] if is_host and label.endswith(" parallel efficiency") else section
