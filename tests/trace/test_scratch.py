"""The scratch allocator's two-thread execution."""

import threading

import pytest

from hpcaudit.model.trace_scratch import ScratchAllocator


def test_interleaved_threads_run_each_step_once_and_one_reports_progress():
    reporting_threads = set()
    scratch = ScratchAllocator(progress=lambda *_: reporting_threads.add(threading.current_thread()))

    assert scratch.run_interleaved(lambda half: list(scratch.iterate_steps("Counting", range(5)[half]))) == (
        [0, 2, 4],
        [1, 3],
    )
    assert reporting_threads == {threading.current_thread()}


def test_an_interrupt_cancels_the_worker_thread():
    scratch, thread_count = ScratchAllocator(), threading.active_count()

    def raise_interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        scratch.run_concurrently(raise_interrupt, lambda: sum(scratch.iterate_steps("Endless", range(10**18))))
    assert threading.active_count() == thread_count
