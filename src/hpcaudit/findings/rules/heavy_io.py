"""File I/O takes a large fraction of the runtime, whatever its access pattern."""

from collections.abc import Iterator

from hpcaudit.findings.evidence import Evidence, find_hottest_site, get_location
from hpcaudit.findings.rules import CPU_SHARING_KINDS, register_rule
from hpcaudit.model.finding import Finding
from hpcaudit.model.formatting import format_bytes, format_duration


@register_rule("File I/O", causes=(*CPU_SHARING_KINDS, "small_io", "single_rank_io"))
def find_heavy_io(evidence: Evidence) -> Iterator[Finding]:
    calls = evidence.file_calls
    if calls.is_empty():
        return
    time_s, site = (
        float(calls["time_s"].sum()) / evidence.analysis.run.ranks,
        find_hottest_site(calls, "call", "data_file"),
    )
    read, written = (format_bytes(float(calls[column].sum())) for column in ("received_bytes", "sent_bytes"))
    yield Finding(
        kind="heavy_io",
        **get_location(site),
        gain_s=time_s / 2,
        gain_if="it took half as long",
        text=f"File I/O in {site['function']} blocks computation",
        evidence=[
            f"The mean rank spends {format_duration(time_s)} in file I/O. In total, {read} are read and {written} "
            "written.",
            f"The most expensive call is {site['call']} on {site['data_file']}.",
        ],
        next_step="Write less often, and keep files open. Use the scratch file system, and on Lustre stripe large "
        "files (lfs setstripe).",
    )
