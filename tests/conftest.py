import json
import os
import signal

import pytest
from hypothesis import settings

from hpcaudit.cli.main import main

pytest.register_assert_rewrite("support")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
# A shell's background job ignores Ctrl-C, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs the command in this process and in an empty directory, which saves its imports in each of many tests."""
    monkeypatch.chdir(tmp_path)

    def run_cli(*words, exit_code=0):
        code = main([str(word) for word in words])
        output = capsys.readouterr()
        assert code == exit_code, output.out + output.err
        return json.loads(output.out) if "--json" in words and code != 2 else output.out + output.err

    handler = signal.getsignal(signal.SIGTERM)
    yield run_cli
    signal.signal(signal.SIGTERM, handler)


@pytest.fixture(scope="session")
def slurm():
    from support.slurm import start_slurm_cluster  # after its assertions are set to be rewritten

    with start_slurm_cluster() as cluster:
        yield cluster
