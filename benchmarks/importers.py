"""Times the whole `hpcaudit report` command on other tools' files, beside each format's usual reader.

Usage: importers.py [paraver] [large] [chrome] [callgrind] [otf2]
"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from trace_speed import HPCAUDIT, get_size_bytes, measure_command

RANKS, STEP_NS = 16, 10**6
OTF2_LOOP = """
import sys, otf2
with otf2.reader.open(sys.argv[1]) as trace:
    for location, event in trace.events:
        pass
"""


def build_step_template():
    """Returns a halo exchange and a reduction, as Extrae writes them. "@" stands for the step number."""
    records = []
    for rank in range(1, RANKS + 1):
        object_id, right = f"{rank}:1:{rank}:1", rank % RANKS + 1
        now = 0
        calls = ((600_000 + 5000 * rank, 11, 50000001, 4), (2000, 10, 50000001, 3), (2000, 8, 50000001, 6))
        for burst, state, kind, value in (*calls, (100_000, 13, 50000002, 10)):
            start = now + burst
            end = now = {8: 800_000, 13: STEP_NS - 1}.get(state, start + 1000)
            sizes = ":50100001:8:50100002:8:50100004:1" * (state == 13)
            records += [
                (start - burst, f"1:{object_id}:@{start - burst:06}:@{start:06}:1"),
                (start, f"1:{object_id}:@{start:06}:@{end:06}:{state}"),
                (start, f"2:{object_id}:@{start:06}:{kind}:{value}{sizes}:70000001:3:80000001:{value}"),
                (end, f"2:{object_id}:@{end:06}:{kind}:0"),
            ]
            if state == 10:
                arrival = f"{right}:1:{right}:1:@{600_000 + 5000 * right}:@800000"
                records.append((start, f"3:{object_id}:@{start}:@{end}:{arrival}:8192:7"))
    return "".join(f"{line}\n" for _, line in sorted(records, key=lambda record: record[0]))


def write_paraver(name, size):
    template = build_step_template()
    steps = range(size // len(template.replace("@", "10000")))
    ranks = ":".join(map(str, range(1, RANKS + 1)))
    with Path(name).open("w") as file:
        tasks = ",".join(["1:1"] * RANKS)
        file.write(f"#Paraver (01/01/2026 at 12:00):{steps.stop * STEP_NS}_ns:1({RANKS}):1:{RANKS}({tasks}),1\n")
        file.write(f"c:1:1:{RANKS}:{ranks}\n")
        file.writelines(template.replace("@", str(step)) for step in steps)
    return name


def build_report_command(path):
    return HPCAUDIT, "report", path


def write_chrome(name, size):
    """Writes nested calls on `RANKS` processes, as APEX does: about 140 bytes per event."""
    calls = (("compute_fluxes", 10, 600), ("MPI_Allreduce", 620, 300), ("step", 0, 950))
    template = "".join(
        f'{{"name":"{call}","cat":"CPU","ph":"X","pid":{rank},"tid":0,"ts":@{start_us:03}.000,"dur":{duration_us}.000,'
        '"args":{"GUID":4611686018427,"Parent GUID":461168601842}},\n'
        for rank in range(RANKS)
        for call, start_us, duration_us in calls
    )
    first_step = 1_700_000_000_000
    steps = range(first_step, first_step + size // len(template.replace("@", str(first_step))))
    with Path(name).open("w") as file:
        file.write('{"traceEvents": [\n')
        file.writelines(template.replace("@", str(step)) for step in steps)
        file.write('{"name":"APEX Trace End","ph":"R","pid":0,"tid":0,"ts":0}]}\n')
    return name


def benchmark_paraver():
    print_throughput("Paraver", write_paraver("trace.prv", 500_000_000))


def benchmark_chrome():
    """Target: at least 100 MB/s, within 1.5 GB of memory."""
    measure_command(*build_report_command(write_chrome("small.json", 100_000)))
    print_throughput("Chrome JSON", write_chrome("trace.json", 1_000_000_000))


def print_throughput(title, path):
    (min_s, _), (time_s, memory_bytes), (max_s, _) = sorted(
        measure_command(*build_report_command(path)) for _ in range(3)
    )
    size = get_size_bytes(path)
    times = f"{time_s:.1f} s ({min_s:.1f} to {max_s:.1f})"
    print(f"{title}, {size / 1e6:.0f} MB: {times}, {size / time_s / 1e6:.0f} MB/s, {memory_bytes / 1e9:.2f} GB")


def benchmark_large():
    print_throughput("Paraver", write_paraver("trace.prv", 2_000_000_000))


def compare_with_peer(title, command, peer_name, peer, runs=3):
    times_s = [(measure_command(*command)[0], measure_command(*peer)[0]) for _ in range(runs)]
    hpcaudit_s, peer_s = map(statistics.median, zip(*times_s, strict=True))
    print(f"{title}: hpcaudit {hpcaudit_s:.2f} s, {peer_name} {peer_s:.2f} s; {peer_s / hpcaudit_s:.1f} times as fast")


def benchmark_callgrind():
    for name, options in (("flat", []), ("by-caller", ["--separate-callers=4"])):
        command = ["valgrind", "-q", "--tool=callgrind", "--dump-instr=yes", f"--callgrind-out-file={name}", *options]
        subprocess.run([*command, sys.executable, "-c", "import asyncio, decimal, unittest"], check=True)
        title = f"callgrind, {get_size_bytes(name) / 1e6:.1f} MB"
        compare_with_peer(
            title, build_report_command(name), "callgrind_annotate", ("callgrind_annotate", "--auto=no", name)
        )


def benchmark_otf2():
    measure_command(HPCAUDIT, "export", write_paraver("source.prv", 50_000_000), "--to", "otf2", "-o", "archive")
    anchor = "archive/traces.otf2"
    measure_command(*build_report_command(anchor))
    compare_with_peer(
        f"OTF2, {get_size_bytes('archive') / 1e6:.0f} MB",
        build_report_command(anchor),
        "a loop",
        (sys.executable, "-c", OTF2_LOOP, anchor),
    )


def main(requested):
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        measure_command(
            *build_report_command(write_paraver("small.prv", 100_000))
        )  # Compiles the kernels, which each user does once.
        for benchmark in (benchmark_paraver, benchmark_large, benchmark_chrome, benchmark_callgrind, benchmark_otf2):
            if benchmark.__name__.removeprefix("benchmark_") in requested or not requested:
                benchmark()


if __name__ == "__main__":
    main(sys.argv[1:])
