import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcaudit.model.gpu import sum_gpu_operations

OPERATIONS = st.lists(
    st.tuples(
        st.integers(0, 1),
        st.sampled_from(["kernel", "ncclDevKernel_Generic", "copy"]),
        st.integers(0, 60),
        st.integers(0, 20),
    ),
    min_size=1,
)


@given(OPERATIONS)
def test_overlapping_operations_count_once(operations):
    rows = [(device, kind, start, start + length) for device, kind, start, length in operations]
    frame = pl.DataFrame(rows, ["device", "name", "start_ns", "end_ns"], orient="row")
    work = sum_gpu_operations(frame.with_columns(kind=pl.col("name").replace("ncclDevKernel_Generic", "kernel")))

    for column, kinds in (
        ("kernel_s", ["kernel"]),
        ("any_kernel_s", ["kernel", "ncclDevKernel_Generic"]),
        ("active_s", frame["name"]),
    ):
        instants = {(device, ns) for device, kind, start, end in rows if kind in kinds for ns in range(start, end)}
        assert work[column].sum() * 1e9 == pytest.approx(len(instants))
    assert work["calls"].sum() == len(rows)
    assert work["bytes"].is_null().all()
