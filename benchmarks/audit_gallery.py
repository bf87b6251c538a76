"""Runs each program of examples/gallery and its fixed variant, and compares the predicted gain with the measured one.

python benchmarks/audit_gallery.py [--repeats N] [--audit] [NAME...]

It exits with 1 unless each injected problem always ranks first and is reported for no fixed variant, and the gains of
imbalance and serialisation are within 15% of the measured ones. It needs two idle cores.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import hpcaudit
from hpcaudit.execution.recording import profile_command
from hpcaudit.execution.settings import ProbeSettings

GALLERY = Path(__file__).resolve().parents[1] / "examples" / "gallery"
NAMES = sorted(source.stem for source in GALLERY.glob("*.c"))
# One run cannot show these problems.
AUDIT_OPTIONS = {
    "poor_scaling": ["--ranks", "1,2"],
    "memory_bound": ["--roofline"],
    "unvectorised": ["--roofline"],
}
# The other rules do not know how much of the problem the fixed variant removes.
CHECKED_GAINS = ("load_imbalance", "serialisation", "openmp_imbalance")


def build_program(name, directory):
    subprocess.run(["mpicc.mpich", "-O2", "-g", "-fopenmp", GALLERY / f"{name}.c", "-o", directory / name], check=True)


def build_command(name, directory, variant):
    if name.startswith("openmp"):
        launcher = ["env", "OMP_NUM_THREADS=2", "OMP_PROC_BIND=true", "mpiexec.mpich", "-n", "1"]
    else:
        ranks = "{ranks}" if name == "poor_scaling" else "1" if name in AUDIT_OPTIONS else "2"
        launcher = ["mpiexec.mpich", "-bind-to", "core", "-n", ranks]
    return [*launcher, str(directory / name), variant]


def measure_variant(name, directory, variant, as_audit=False):
    """The report on one run of the "injected" or the "fixed" variant, in the current directory."""
    output, argv = Path(tempfile.mkdtemp(dir=directory)), build_command(name, directory, variant)
    if as_audit or name in AUDIT_OPTIONS:
        audit = [
            sys.executable,
            "-m",
            "hpcaudit",
            "audit",
            "-o",
            output,
            "--runs",
            "1",
            *["--no-trace"] * (not as_audit),
        ]
        subprocess.run([*audit, *AUDIT_OPTIONS.get(name, []), "--", *argv], check=True, capture_output=True)
    else:
        assert profile_command(argv, output, ProbeSettings()).exit_code == 0
    return hpcaudit.load(output)


def compare_variants(name, directory, repeats, as_audit):
    build_program(name, directory)
    pairs = [
        [measure_variant(name, directory, variant, as_audit) for variant in ("injected", "fixed")]
        for _ in range(repeats)
    ]
    top_findings = [
        injected.findings[0] for injected, _ in pairs if injected.findings and injected.findings[0].kind == name
    ]
    kinds_in_fixed = [finding.kind for _, fixed in pairs for finding in fixed.findings]
    predicted_s = statistics.median([finding.gain_s for finding in top_findings] or [float("nan")])
    measured_s = statistics.median(
        injected.efficiency.elapsed_s - fixed.efficiency.elapsed_s for injected, fixed in pairs
    )
    print(
        f"{name:20} first {len(top_findings)}/{repeats}, in the fixed variant {kinds_in_fixed.count(name)}/{repeats}, "
        f"predicted {1e3 * predicted_s:4.0f} ms, measured {1e3 * measured_s:4.0f} ms",
        *(
            f"(the fixed variant had {kind} {kinds_in_fixed.count(kind)}/{repeats})"
            for kind in sorted(set(kinds_in_fixed) - {name})
        ),
        flush=True,
    )
    is_close = name not in CHECKED_GAINS or abs(predicted_s - measured_s) <= 0.15 * measured_s
    return len(top_findings) == repeats and name not in kinds_in_fixed and is_close


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--audit", action="store_true", help="a whole audit with a trace, not one run")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch_directory:
        os.chdir(scratch_directory)
        passed = [
            compare_variants(name, Path(scratch_directory), arguments.repeats, arguments.audit)
            for name in arguments.names
        ]
    sys.exit(not all(passed))
