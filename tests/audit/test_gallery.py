"""Each rule locates the problem injected into a real program, and finds much less of it in the fixed variant.

A finding's rank and the accuracy of its gain depend on the machine's load: benchmarks/audit_gallery.py checks them.
"""

import os
import platform
from dataclasses import replace

import audit_gallery
import msgspec
import pytest

from hpcaudit.analysis.run_analysis import analyse_run
from hpcaudit.findings.evidence import Evidence
from hpcaudit.findings.rules import discover_rules
from hpcaudit.roofline.ceilings.node import measure_machine
from hpcaudit.roofline.session import RooflineOptions, record_roofline
from hpcaudit.storage.run_directory import open_run

pytestmark = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")

# The function that the finding names. None for a problem without a source location.
EXPECTED_FUNCTIONS = {
    "costly_collectives": "reduce_sums",
    "growing_memory": None,
    "heavy_io": "write_snapshot",
    "large_transfers": "exchange_field",
    "load_imbalance": "update_cells",
    "memory_bound": "relax",
    "openmp_imbalance": "eliminate",
    "openmp_locks": "fill_histogram",
    "openmp_serial": "assemble_row",
    "openmp_tiny_regions": "smooth",
    "oversubscription": None,
    "polling": "move_particles",
    "poor_scaling": "build_table",
    "serialisation": "pass_halo",
    "single_rank_io": "write_checkpoint",
    "small_io": "write_values",
    "small_messages": "exchange_halo",
    "unvectorised": "compute_forces",
}


@pytest.fixture(scope="module")
def machine():
    return measure_machine(quick=True)


def collect_roofline_evidence(name, directory, variant, machine):
    """Keeps the counted work, but sets the fraction of the roof that is reached, which depends on the load."""
    (output := directory / variant).mkdir()
    roofline = record_roofline([str(directory / name), variant], output, RooflineOptions(machine))
    points = [msgspec.structs.replace(point, roof_share=0.8, above_roof=False) for point in roofline.roofline]
    return Evidence(replace(analyse_run(replace(open_run(output), roofline=None)), roofline=tuple(points)))


@pytest.mark.parametrize("name", audit_gallery.NAMES)
def test_the_injected_problem_is_located_and_the_fix_removes_it(name, tmp_path, monkeypatch, request):
    needs_roofline = "--roofline" in audit_gallery.AUDIT_OPTIONS.get(name, ())
    if needs_roofline and platform.machine() != "x86_64":
        pytest.skip("the counting run needs x86-64")

    def apply_rule(variant):
        if needs_roofline:
            evidence = collect_roofline_evidence(name, tmp_path, variant, request.getfixturevalue("machine"))
        else:
            report = audit_gallery.measure_variant(name, tmp_path, variant)
            evidence = Evidence(report, report.scaling, report.audit)
        return list(discover_rules()[name].check(evidence))

    monkeypatch.chdir(tmp_path)
    audit_gallery.build_program(name, tmp_path)
    finding = max(apply_rule("injected"), key=lambda finding: finding.gain_s)
    assert (finding.kind, finding.function and finding.function.partition(".")[0]) == (name, EXPECTED_FUNCTIONS[name])
    if finding.function:
        assert finding.line and finding.file.startswith(str(audit_gallery.GALLERY))
    remaining = [other for other in apply_rule("fixed") if other.function == finding.function]
    assert [other for other in remaining if other.gain_s >= finding.gain_s / 2] == []
