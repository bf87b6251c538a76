import shutil
from pathlib import Path

import pytest
from support.cli import run_command

from hpcaudit.bench.planning import plan_suite
from hpcaudit.execution.quantities import parse_duration_s

EXAMPLE = Path(__file__).parents[2] / "examples" / "nbody"
ONE_BENCHMARK = '[benchmarks.a]\ncommand = "touch ran"\n'


def test_the_example_runs_and_its_variants_agree(cli, tmp_path):
    shutil.copytree(EXAMPLE, "nbody")
    suite = tmp_path / "nbody" / "suite.toml"
    suite.write_text(suite.read_text().replace("[128, 512, 2048]", "[64]"))
    document = cli("bench", suite, "--runs", 1, "--json")
    assert [(row["variant"], row["status"]) for row in document["results"]] == [
        (variant, "ok") for variant in ("c-openmp", "numpy", "numba")
    ]
    assert all(row["figures"][0]["mean"] > 0 for row in document["results"])
    assert "GCC" in document["results"][0]["compilers"][0]


def test_builds_run_again_only_when_a_parameter_changes_them(cli, suite):
    path = suite("""
        build = "echo suite >> built"
        [benchmarks.a]
        parameters = { size = [1, 2], steps = [10, 20] }
        command = "cat program"
        figures.size = { regex = '(\\d+)' }
        variants.x.build = ["echo x{size} >> built", "echo {size} > program"]
        variants.y.build = "echo y >> built"
    """)
    results = cli("bench", path, "--runs", 1, "--json")["results"]
    assert Path("built").read_text().split() == ["suite", "x1", "y", "x2"]
    assert [row["figures"][0]["mean"] for row in results] == [1] * 4 + [2] * 4
    assert results[-1]["parameters"] == {"size": "2", "steps": "20"}


def test_a_failed_build_affects_only_its_variant_and_is_retried_on_resume(cli, suite):
    path = suite('[benchmarks.a]\ncommand = "true"\nvariants.x = {}\nvariants.y.build = "cat source"')
    passed, failed = cli("bench", path, "--runs", 2, "-o", "out", "--json", exit_code=1)["results"]
    assert (passed["status"], failed["status"]) == ("ok", "build_failed")
    assert "No such file" in failed["error_output"]
    Path("source").touch()
    assert [row["runs"] for row in cli("bench", "--resume", "out", "--json")["results"]] == [2, 2]


def test_modules_environment_wrapper_and_launcher_reach_the_command(cli, suite, monkeypatch):
    Path("modules/tool").mkdir(parents=True)
    Path("modules/tool/2.0").write_text("#%Module\nsetenv TOOL_HOME /opt/tool\n")
    monkeypatch.setenv("MODULEPATH", str(Path("modules").resolve()))
    path = suite("""
        modules = ["tool/2.0"]
        env = { OUTER = "kept", INNER = "lost" }
        [benchmarks.a]
        parameters = { word = "$HOME; x", ranks = 2 }
        env = { INNER = "$TOOL_HOME/{word}", LD_PRELOAD = "libm.so.6" }
        wrapper = "env WRAPPED=yes"
        launcher = "mpiexec.mpich"
        threads = 3
        command = 'echo "$PMI_RANK $OUTER $INNER $WRAPPED $OMP_NUM_THREADS $LD_PRELOAD" >> seen'
    """)
    cli("bench", path, "--runs", 1)
    expected = [f"{rank} kept /opt/tool/$HOME; x yes 3 libm.so.6" for rank in range(2)]
    assert sorted(Path("seen").read_text().splitlines()) == expected
    assert "module load absent" in cli("bench", suite(f'modules = "absent"\n{ONE_BENCHMARK}'), exit_code=1)


def test_outputs_are_compared_within_the_tolerance(cli, suite):
    path = suite("""
        [benchmarks.a]
        answer = { regex = 'e=(\\S+)', tolerance = 1e-6 }
        figures.step = { regex = 't=(\\d+)', skip = 1 }
        variants.exact.command = "echo e=1 t=900 t=2 t=4"
        variants.close.command = "echo e=1.0000001 t=1 t=6"
        variants.wrong.command = "echo e=1.001 t=1 t=1"
    """)
    document = cli("bench", path, "--runs", 2, "--json", exit_code=1)
    assert [(row["status"], row["figures"][0]["mean"]) for row in document["results"]] == [
        ("ok", 3),
        ("ok", 6),
        ("wrong_answer", None),
    ]
    assert document["figure_comparisons"][0]["verdict"] == "slower"


def test_the_git_revision_is_saved(cli, suite):
    path = suite(ONE_BENCHMARK)
    run_command("sh", "-c", "git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm first")
    path.write_text(ONE_BENCHMARK + "\n")
    (session,) = cli("bench", path, "--runs", 1, "--json")["sessions"]
    assert (session["git_revision"], session["git_dirty"]) == (
        run_command("git", "rev-parse", "HEAD").stdout.strip(),
        True,
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "[benchmarks.b.variants.c]\ncomand = 'x'",
            "unknown key benchmarks.b.variants.c.comand. Did you mean command?",
        ),
        ("[benchmark.b]", "Did you mean benchmarks?"),
        ("[job]\npartion = 'x'", "job.partion. Did you mean partition?"),
        ("[job]\ntime = 10", "job.time cannot be 10"),
        ("[settings]\nruns = 'many'", "settings.runs: expected int, got str"),
        ("[benchmarks.b]\nparameters.size = [1]\ncommand = 'x {sise}'", "Did you mean {size}?"),
        ("[benchmarks.b.variants.c]", "benchmarks.b.variants.c.command is missing"),
        ("figures.t.unit = 's'", "benchmarks.a.figures.t: missing key regex"),
        ("figures.t.regex = '('", "not a regular expression"),
        ("variants.c = 'x'", "benchmarks.a.variants.c must be a table"),
        ("parameters.n = []", "benchmarks.a.parameters.n must be a list"),
        ("parameters.ranks = [0]", "from 1 up"),
        ("\n".join(f"parameters.p{index} = [1, 2, 3]" for index in range(40)), "10,000 combinations"),
        ("oops", "line 3"),
    ],
)
def test_an_invalid_suite_is_rejected_before_anything_runs(cli, suite, tmp_path, text, cause):
    assert cause in cli("bench", suite(f"{ONE_BENCHMARK}{text}\n"), exit_code=2)
    assert [path.name for path in tmp_path.iterdir()] == ["suite.toml"]


def test_a_suite_saved_on_windows_is_the_same(suite):
    text = (EXAMPLE / "suite.toml").read_text()
    assert plan_suite(suite("\ufeff" + text.replace("\n", "\r\n"))) == plan_suite(suite(text))


@pytest.mark.parametrize(
    ("text", "expected_s"), [(90, 90), ("500ms", 0.5), ("1h 30min", 5400), ("10:00", 600), ("1-02:00:00", 93600)]
)
def test_duration_formats_are_parsed(text, expected_s):
    assert parse_duration_s(text, "time") == expected_s
