"""Time commands or a suite side by side, with confidence intervals.

  hpcaudit bench './old input' './new input'     the first command is the baseline
  hpcaudit bench suite.toml                      here, or in the current allocation
  hpcaudit bench suite.toml --scheduler slurm    as a batch job
  hpcaudit bench --collect DIR                   saved results, and the state of their job

Exits with 1 if a command or the job failed.
"""

import argparse
from pathlib import Path

from hpcaudit.cli.shared_options import add_figure_options, add_job_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("commands", nargs="*", metavar="COMMAND", help="commands, each in quotes, or one suite")
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help="output directory (default: timestamped)")

    stopping = parser.add_argument_group("stopping rule")
    stopping.add_argument("--precision", metavar="2%", help="target half-width of the 95%% confidence intervals")
    stopping.add_argument("--budget", metavar="300s", help="time limit per benchmark and parameter combination")
    stopping.add_argument("--min-runs", type=int, metavar="10", help="minimum runs per command")
    stopping.add_argument("--min-time", metavar="0.5s", help="minimum time per case")
    stopping.add_argument("--runs", type=int, metavar="N", help="exactly this many runs instead")
    stopping.add_argument("--warmup", type=int, metavar="N", help="warm-up runs to add (default: detect them)")
    stopping.add_argument("--timeout", metavar="TIME", help="kill a run that takes longer (default: the budget)")

    commands = parser.add_argument_group("for commands on the command line")
    commands.add_argument("-P", "--parameter", action="append", default=[], metavar="NAME=A,B", help="values of {NAME}")
    add_figure_options(commands)
    commands.add_argument("--same-output", action="store_true", help="check that all commands print the same stdout")

    output = parser.add_argument_group("output")
    output.add_argument("--json", action="store_true", help="print JSON instead of tables")
    output.add_argument("--csv", type=Path, metavar="FILE", help="also write CSV")
    output.add_argument("--markdown", type=Path, metavar="FILE", help="also write Markdown")
    output.add_argument("--plot", type=Path, metavar="FILE", help="also plot to a .svg, .png or .pdf")

    add_job_options(parser.add_argument_group("batch job (overrides the suite's [job])"))

    saved = parser.add_argument_group("saved results").add_mutually_exclusive_group()
    saved.add_argument("--collect", type=Path, metavar="DIR", help="show the results so far; runs nothing")
    saved.add_argument("--resume", type=Path, metavar="DIR", help="run the unfinished and failed cases")
    saved.add_argument("--cancel", type=Path, metavar="DIR", help="cancel the batch job of DIR")


def execute(arguments: argparse.Namespace) -> int:
    from hpcaudit.cli.bench_request import check_arguments, parse_benchmark_plan
    from hpcaudit.workflows import batch_job, benchmark

    check_arguments(arguments)
    outputs = benchmark.BenchmarkOutputs(arguments.json, arguments.csv, arguments.markdown, arguments.plot)
    if arguments.cancel:
        batch_job.cancel_saved_job(arguments.cancel)
        return 0
    if arguments.collect:
        return benchmark.collect_benchmark(arguments.collect, outputs)
    plan, label = parse_benchmark_plan(arguments)
    requested, scheduler = arguments.resume or arguments.output, arguments.scheduler
    if arguments.dry_run:
        print(benchmark.format_benchmark_dry_run(plan, requested, scheduler), end="")
        return 0
    directory = benchmark.prepare_benchmark(plan, requested, label, scheduler, resume=bool(arguments.resume))
    if scheduler:
        return benchmark.run_benchmark_job(plan, directory, scheduler, outputs, detach=arguments.detach)
    return benchmark.run_benchmark_locally(directory, outputs)
