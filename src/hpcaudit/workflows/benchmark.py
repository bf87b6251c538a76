"""`bench`: runs a plan locally or as a batch job, and prints and exports the results."""

import json
import shlex
from dataclasses import dataclass
from pathlib import Path

from hpcaudit.bench.jobs import build_benchmark_request
from hpcaudit.bench.journal import is_benchmark, read_history, save_plan
from hpcaudit.bench.plan import BenchmarkPlan
from hpcaudit.bench.session import check_programs, format_plan_steps, run_plan
from hpcaudit.bench.summary import Benchmark, load_benchmark, summarise_history
from hpcaudit.execution.output_directory import create_output_directory
from hpcaudit.execution.schedulers.job import Job, JobStatus
from hpcaudit.execution.schedulers.submission import build_job_script, get_job_status, read_job, submit_job
from hpcaudit.model.formatting import escape_control_characters
from hpcaudit.report.bench_data import render_benchmark_csv
from hpcaudit.report.bench_progress import open_progress_line
from hpcaudit.report.renderers.terminal.style import make_console
from hpcaudit.workflows.batch_job import describe_job, print_log_tail, run_job
from hpcaudit.workflows.console import interrupt_on_sigterm, print_status


@dataclass(frozen=True)
class BenchmarkOutputs:
    as_json: bool = False
    csv_path: Path | None = None
    markdown_path: Path | None = None
    plot_path: Path | None = None


def format_benchmark_dry_run(plan: BenchmarkPlan, directory: Path | None, scheduler: str | None) -> str:
    """The job script, or without a `scheduler` the commands. Raises for an invalid resource request."""
    if scheduler:
        return build_job_script(build_benchmark_request(scheduler, plan), (directory or Path("DIR")).resolve())
    return "".join(f"{escape_control_characters(line)}\n" for line in format_plan_steps(plan))


def prepare_benchmark(
    plan: BenchmarkPlan, requested: Path | None, label: str, scheduler: str | None, *, resume: bool
) -> Path:
    """Validates and saves `plan`. Repeating the command of an unfinished benchmark resumes it, as does `resume`."""
    if scheduler:
        format_benchmark_dry_run(plan, requested, scheduler)
    else:
        check_programs(plan)
    if requested and not resume and is_benchmark(requested):
        history = read_history(requested)
        is_same_plan = (history.plan.cases, history.plan.directory) == (plan.cases, plan.directory)
        if resume := is_same_plan and bool(history.list_pending_cases()):
            print_status(f"Resuming {requested}")
    directory = requested.resolve() if requested and resume else create_output_directory(requested, label)
    save_plan(directory, plan)
    return directory


def run_benchmark_locally(directory: Path, outputs: BenchmarkOutputs) -> int:
    interrupt_on_sigterm()
    try:
        with open_progress_line() as on_progress:
            benchmark = summarise_history(run_plan(directory, on_progress), directory)
    except KeyboardInterrupt:
        _report_benchmark(load_benchmark(directory), BenchmarkOutputs(outputs.as_json))
        raise
    exit_code = _report_benchmark(benchmark, outputs)
    if not outputs.as_json:
        print_status(f"Saved in {directory}")
    return exit_code


def run_benchmark_job(
    plan: BenchmarkPlan, directory: Path, scheduler: str, outputs: BenchmarkOutputs, *, detach: bool
) -> int:
    request = build_benchmark_request(scheduler, plan)
    if not detach:
        job, status = run_job(request, directory)
        return _report_benchmark(load_benchmark(directory), outputs, job, status)
    job = submit_job(request, directory)
    print_status(f"Submitted job {job.id}. Later: hpcaudit bench --collect {shlex.quote(str(directory))}")
    if outputs.as_json:
        print(json.dumps({"schema": 1, "path": str(directory), "job": vars(job)}, indent=2))
    return 0


def collect_benchmark(directory: Path, outputs: BenchmarkOutputs) -> int:
    # The status is read first. Otherwise a job that finishes in between would appear complete but without results.
    status = get_job_status(job, directory) if (job := read_job(directory)) else None
    return _report_benchmark(load_benchmark(directory), outputs, job, status)


def _report_benchmark(
    benchmark: Benchmark, outputs: BenchmarkOutputs, job: Job | None = None, status: JobStatus | None = None
) -> int:
    """Returns the exit code: 1 if a variant failed or the benchmark is unfinished."""
    # Imported late, so that Polars has no threads while commands are timed.
    from hpcaudit.report.bench import print_benchmark, render_benchmark_json

    if outputs.as_json:
        print(render_benchmark_json(benchmark, {"job": job and status and vars(job) | vars(status)}))
    else:
        print_benchmark(make_console(), benchmark)
    if job and status:
        print_status(describe_job(job, status))
        if status.state == "failed" and not benchmark.complete:
            print_log_tail(benchmark.path)
    if not benchmark.complete and not (status and status.is_active):
        scheduler = f" --scheduler {job.scheduler}" if job else ""
        print_status(f"Unfinished. To continue: hpcaudit bench --resume {shlex.quote(str(benchmark.path))}{scheduler}")
    _export_benchmark(benchmark, outputs)
    return int(benchmark.failed or not benchmark.complete)


def _export_benchmark(benchmark: Benchmark, outputs: BenchmarkOutputs) -> None:
    for path in filter(None, (outputs.csv_path, outputs.markdown_path, outputs.plot_path)):
        path.parent.mkdir(parents=True, exist_ok=True)
    if outputs.csv_path:
        outputs.csv_path.write_text(render_benchmark_csv(benchmark), encoding="utf-8", newline="")
    if outputs.markdown_path:
        from hpcaudit.report.bench_markdown import render_benchmark_markdown

        outputs.markdown_path.write_text(render_benchmark_markdown(benchmark), encoding="utf-8")
    if outputs.plot_path:
        from hpcaudit.report.plots.benchmark import plot_benchmark

        plot_benchmark(benchmark, outputs.plot_path)
