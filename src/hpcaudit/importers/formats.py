"""The table of importable formats, and of the formats that are refused by name."""

from dataclasses import dataclass

COMPRESSION_SUFFIX = r"(?:\.gz|\.xz|\.bz2)"


@dataclass(frozen=True)
class FileFormat:
    name: str
    importer: str
    """`module:function` in this package. It is imported on first use, since some importers load Numba."""
    signatures: list[str]
    """Regular expressions for content that only this format has, in syntax that both `re` and Polars accept.

    The data starts at the line of the match or, for JSON, at the outermost opening bracket before it.
    """
    is_json: bool = False
    is_benchmark: bool = False
    sibling_pattern: str | None = None
    """Matches the names of per-rank files. Any one of them selects all, as `InputFile.siblings`."""
    merges_directory: bool = False
    """A directory's files of this format are one result, passed as `InputFile.siblings`."""
    merge_pattern: str | None = None
    """Matches the names of files that make their directory one result. The importer receives the directory."""


def _match_csv_header(first_column: str, second_column: str) -> str:
    """Returns a signature for a line with both column names, in either order and any case."""
    separator = r"""["' ]*[,;\t|](?:.*[,;\t|])?["' ]*"""
    return f"(?i:(?:{first_column}){separator}(?:{second_column})|(?:{second_column}){separator}(?:{first_column}))"


# The earliest match in a file wins, and at equal offsets the first entry.
FORMATS = (
    FileFormat("OTF2", "otf2.importer:read_otf2_archive", [r"\A\x03[B#]OTF2\x00"]),
    FileFormat(
        "CUBE", "cube.importer:read_cube_profile", [r"\A(?:remapping\.spec|anchor\.xml|\d+\.(?:data|index))\x00"]
    ),
    FileFormat("Paraver", "paraver.importer:read_paraver_trace", [r"#Paraver \("]),
    FileFormat("mpiP", "mpip.importer:read_mpip_report", [r"@ mpiP\s", r"@--- (?:MPI Time|Task Time Statistics) \("]),
    FileFormat(
        "CrayPat",
        "craypat.importer:read_craypat_report",
        [r"CrayPat/X: +Version", r"Table \d+: +(?:\w+ )?Profile by (?:Function|Group)"],
    ),
    FileFormat(
        "TAU",
        "tau.importer:read_tau_profiles",
        [r"\d[ \t]+templated_functions"],
        sibling_pattern=rf"profile\.\d+\.\d+\.\d+{COMPRESSION_SUFFIX}?",
    ),
    FileFormat(
        "callgrind",
        "callgrind.importer:read_callgrind_profile",
        [
            r"# callgrind format",
            r"creator: callgrind",
            r"\ncmd: .*+\s++(?:[a-z]++:.*+\s++)*?events: [A-Za-z]",
            r"\nevents: [A-Za-z].*+\s++(?:summary: |positions: |(?:fl|ob|fn)=)",
            r"\A\??\??\??events: [A-Za-z]",
        ],
    ),
    FileFormat("TALP", "talp.importer:read_talp_output", [r'"dlbVersion"\s*:'], is_json=True),
    FileFormat(
        "TALP",
        "talp.importer:read_talp_output",
        [
            r"# Monitoring Region (?:POP Metrics|App Summary)",
            _match_csv_header("elapsed[ _]?time", "parallel[ _]?efficiency"),
        ],
    ),
    FileFormat(
        "torch.profiler",
        "chrome.importer:read_chrome_trace",
        [
            r'"(?:schemaVersion|distributedInfo|deviceProperties)"\s*:(?s:.)*?"traceEvents"\s*:',
            r'"traceEvents"\s*:(?s:.)*?"cat"\s*:\s*"(?:cpu_op|user_annotation|python_function)"',
        ],
        is_json=True,
        merges_directory=True,
    ),
    FileFormat(
        "Chrome JSON",
        "chrome.importer:read_chrome_trace",
        [r'"traceEvents"\s*:', r'"ph"\s*:\s*"[A-Za-z]"'],
        is_json=True,
        sibling_pattern=rf"trace_events\.\d+\.json{COMPRESSION_SUFFIX}?",
    ),
    FileFormat(
        "rocprof",
        "rocprof.importer:read_rocprof_output",
        [
            _match_csv_header("Start[ _]?Timestamp", "End[ _]?Timestamp"),
            _match_csv_header("BeginNs", "EndNs"),
            _match_csv_header("Calls", "TotalDurationNs"),
            r"\ASQLite format 3\x00(?s:.)*?rocpd_metadata",
        ],
        merge_pattern=rf".*_(results\.(db|json)|(kernel|memory_copy|\w+_api)_trace\.csv){COMPRESSION_SUFFIX}?",
    ),
    FileFormat("rocprof", "rocprof.importer:read_rocprof_output", [r'"rocprofiler-sdk-tool"\s*:'], is_json=True),
    FileFormat("STREAM", "stream:read_stream_output", [r"STREAM version", r"Function\s+(?:Best )?Rate \(?MB/s"]),
    FileFormat("ERT", "ert:read_ert_ceilings", [r'"empirical"\s*:\s*\{'], is_json=True),
    FileFormat(
        "likwid",
        "likwid.importer:read_likwid_output",
        [
            r"""CPU name:.*+\s++["']?CPU type:""",
            r"Region:? .*+\s++Group:? \d+\s++\+-",
            r"Region .*, Group \d+: ",
            r"\| +(?:Event +\| +Counter|Region Info) +\|",
            r"""TABLE["']?[,;\t].*Group \d+ Raw""",
        ],
    ),
    FileFormat("nersc-roofline", "nersc_roofline:read_nersc_roofline", [r"(?i:(?:mem|comp)roofs[ \t:=]+\d)"]),
    FileFormat(
        "hyperfine",
        "hyperfine:read_hyperfine_benchmark",
        [r'"results"\s*:\s*\[\s*\{(?:[^{}]|\{[^{}]*\})*?"command"\s*:'],
        is_json=True,
        is_benchmark=True,
    ),
    FileFormat(
        "futhark bench", "futhark:read_futhark_benchmark", [r'"datasets"\s*:\s*\{'], is_json=True, is_benchmark=True
    ),
)

# In a result directory, the files whose names match a key are ignored if the value's file is present.
SUPERSEDED_FILES = {r".*\.cubex": "traces.otf2", r"(?:summary|scout|trace|trace\+summary)\.cubex": "profile.cubex"}
# Subdirectories in which a tool keeps its result, in order of preference. TAU writes one directory per metric.
RESULT_SUBDIRECTORIES = (
    *("rpt-files", "MULTI__TIME", "MULTI__GET_TIME_OF_DAY", "MULTI__CLOCK_GET_TIME", "MULTI__*TIMERS"),
    *("MULTI__P_WALL_CLOCK_TIME", "MULTI__*TIME", "MULTI__*"),
)

_NO_EXPORT = "which hpcaudit cannot read in any of its exports. Record with `hpcaudit run` instead."
# Other tools' formats, by a pattern in the first block of a file.
UNSUPPORTED_TOOLS = {
    rb"\ANVIDIA Tegra Profiler|\ASQLite format 3(?s:.)*?(TARGET_INFO_|StringIds)|Time ?\(%\)\W+Total Time \(ns\)": (
        f"is from Nsight Systems, {_NO_EXPORT}"
    ),
    rb"\ANVR\x00|==PROF== Connected to process": f"is from Nsight Compute, {_NO_EXPORT}",
    rb"\A(HPCTOOLKIT|HPCRUN-|HPCPROF-)|HPCToolkitExperiment": f"is from HPCToolkit, {_NO_EXPORT}",
    rb'\A__rec=|"column_metadata"\s*:': (
        "is from Caliper. Record with CALI_CONFIG=event-trace, and convert to Chrome JSON with cali2traceevent."
    ),
    rb"\A\d\.\d\d\x00{4}(75d\x00|\x00{5}d57)|# darshan log version": f"is from Darshan, {_NO_EXPORT}",
    rb"\APERFILE2|# Samples: .{1,20} of event|Performance counter stats for": f"is from Linux perf, {_NO_EXPORT}",
    rb"\Agmon\x01|Each sample counts as": f"is from gprof, {_NO_EXPORT}",
    rb"<cube version=": "is CUBE XML without its data. Give a .cubex file; cube3to4 converts a CUBE 3 profile.",
    rb"\A\s*<profile_xml": "is a merged TAU profile. Write profile.* files, with TAU_PROFILE_FORMAT=profile.",
    rb"command\W+mean\W+stddev\W+median": "is hyperfine's CSV, which lacks the runs' times. Use --export-json.",
    rb"# Monitoring Region Summary": "is TALP's per-process summary. Record with --talp-summary=pop-metrics.",
}
# Files that are mistaken for a result, and what to give instead.
UNSUPPORTED_FILES = {
    rb"\A\x03[B#]": "is only a part of an OTF2 archive. Give its .otf2 file.",
    rb"\A\s*(DEFAULT_OPTIONS|LEVEL \w+ SIZE)": "is only a part of a Paraver trace. Give its .prv file.",
    rb"\A(\xff\xfe|\xfe\xff)": "is UTF-16 text. Save it as UTF-8, or run it through iconv -f UTF-16.",
    rb"\APK\x03\x04(?s:.)*?(xl/|opendocument)|\A\xd0\xcf\x11\xe0": "is a spreadsheet workbook. Save it as CSV.",
    rb"\APK\x03\x04|(?s:\A.{257}ustar)|\A\x28\xb5\x2f\xfd": "is a zip, tar or zstd archive. Unpack it first.",
    rb"\A\x7fELF": "is a program. Record it with `hpcaudit run -- PROGRAM`, and give that run directory.",
    rb"\ASQLite format 3": "is an SQLite database. Have its tool write CSV, Chrome JSON or OTF2.",
    rb"\Aversion https://git-lfs": "is a Git LFS pointer and not the file itself. Run `git lfs pull`.",
}
