"""Samples stay off the program's memory, and the program sees its own signal stacks, masks and actions."""

import pytest
from support.probe import HARM_PROGRAMS, assert_unharmed, for_each_glibc, run_with_probe
from support.programs import build_program, get_row, list_modes

import hpcaudit

SIGNALS = HARM_PROGRAMS / "signals.c"
# The fortified longjmp checks for an alternate stack, and lazy binding would overflow the coroutine's stack.
FLAGS = ("-D_FORTIFY_SOURCE=2", "-Wl,-z,now")


@for_each_glibc()
@pytest.mark.parametrize("mode", list_modes(SIGNALS))
def test_signal_behaviour_is_unchanged(mode, glibc, tmp_path):
    assert_unharmed(tmp_path, glibc.build_program(SIGNALS, *FLAGS), mode)


@pytest.mark.parametrize("mode", ["unused-alternate-stack", "urgent-sigwait"])
def test_signal_behaviour_is_unchanged_with_cpu_timers(mode, tmp_path):
    assert_unharmed(tmp_path, build_program("forbid_perf.c"), build_program(SIGNALS, "-O2", *FLAGS), mode)


def test_coroutine_on_a_small_stack_is_still_sampled(tmp_path):
    run_directory, _ = run_with_probe(tmp_path, build_program(SIGNALS, *FLAGS), "small-coroutine-stack")

    assert get_row(hpcaudit.load(run_directory).functions, name="count_without_calls")["self_s"] > 0


def test_thread_that_cannot_be_sampled_is_reported(tmp_path):
    run_directory, _ = run_with_probe(tmp_path, build_program(SIGNALS, *FLAGS), "self-disarming-stack")

    assert any("a thread was not sampled" in warning for warning in hpcaudit.load(run_directory).warnings)
