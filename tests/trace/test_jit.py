"""The behaviour that `model.jit` gets from Numba's private API. Run these before raising Numba's version bound."""

import importlib.util

import numba
import numpy as np
import pytest

from hpcaudit.model import jit

SOURCE = """
from hpcaudit.model.jit import compile_kernel

@compile_kernel
def get_first(values):
    return values[0]
"""


@pytest.fixture
def call_fresh_kernel(tmp_path, monkeypatch):
    """A function that imports the kernel anew, calls it, and returns its number of cache hits."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "kernel.py").write_text(SOURCE)

    def call_kernel():
        specification = importlib.util.spec_from_file_location("kernel", tmp_path / "kernel.py")
        module = importlib.util.module_from_spec(specification)
        specification.loader.exec_module(module)
        assert module.get_first(np.array([7])) == 7
        return sum(module.get_first.stats.cache_hits.values())

    return call_kernel


def test_a_kernel_is_cached_until_a_shared_source_changes(call_fresh_kernel, monkeypatch):
    assert [call_fresh_kernel(), call_fresh_kernel()] == [0, 1]
    monkeypatch.setattr(jit, "_hash_shared_sources", lambda: b"changed")
    assert call_fresh_kernel() == 0


def test_a_cache_that_cannot_be_read_or_written_is_ignored(call_fresh_kernel, tmp_path):
    call_fresh_kernel()
    [index_path] = (tmp_path / "cache").rglob("*.nbi")
    index_path.unlink()
    index_path.mkdir()
    assert call_fresh_kernel() == 0


def test_reference_counting_is_off():
    with pytest.raises(numba.core.errors.NumbaError, match="NRT"):
        jit.compile_kernel(lambda length: np.zeros(length).sum())(3)
