"""Launches are grouped correctly whatever the order in which their ranks start."""

from hypothesis import given
from hypothesis import strategies as st
from support.rank_files import encode_table, write_rank_file

from hpcaudit.storage.launch_grouping import MPI_FINALIZED, MPI_UNUSED, PROCESS_COLUMNS
from hpcaudit.storage.rank_discovery import discover_launches
from hpcaudit.storage.raw_files import list_raw_files

LIFETIME_NS = 10**9


def write_process(directory, name, start_ns, rank, size, launch_id, uses_mpi=True):
    columns = dict.fromkeys((column for column in PROCESS_COLUMNS.split() if not column.startswith("$")), 0)
    columns |= {"start_unix_ns": start_ns, "end_ns": LIFETIME_NS, "mpi_rank": rank, "mpi_size": size}
    columns |= {"launcher_rank_plus_1": rank + 1, "launcher_size_plus_1": size + 1}
    columns["mpi_state"] = MPI_FINALIZED if uses_mpi else MPI_UNUSED
    tables = [encode_table("process", **columns, host=["node"], ending=["exit"]), encode_table("command", word=["app"])]
    if launch_id:
        tables.append(encode_table("launches", depth=0, is_spawned=0, task=0, launcher=["pals"], id=[launch_id]))
    write_rank_file(directory / f"{name}.rank", tables)


def list_launches(directory):
    return discover_launches(list(list_raw_files(directory)[0].values()), None).launches


@given(st.lists(st.tuples(st.integers(1, 3), st.booleans()), min_size=1, max_size=4), st.data())
def test_ranks_of_different_launches_are_never_mixed(tmp_path_factory, launches, data):
    directory = tmp_path_factory.mktemp("launches")
    ranks = [(number, rank) for number, (size, _) in enumerate(launches) for rank in range(size)]
    recorded_ranks = data.draw(st.lists(st.sampled_from(ranks), min_size=1, unique=True))
    expected = {}
    for start_ns, (number, rank) in enumerate(recorded_ranks):
        size, uses_mpi = launches[number]
        write_process(directory, f"{number}.{rank}", start_ns, rank, size, f"id{number}", uses_mpi)
        expected.setdefault(number, {})[rank] = f"{number}.{rank}.rank"

    assert [(entry.rank_files, entry.launch.complete) for entry in list_launches(directory)] == [
        (rank_files, len(rank_files) == launches[number][0]) for number, rank_files in expected.items()
    ]


@given(st.sampled_from([None, "reused"]), st.sampled_from([LIFETIME_NS // 2, 2 * LIFETIME_NS]))
def test_launches_without_distinct_ids_are_flagged_if_they_overlap(tmp_path_factory, launch_id, interval_ns):
    directory = tmp_path_factory.mktemp("launches")
    for number, rank in ((0, 0), (0, 1), (1, 0), (1, 1)):
        write_process(directory, f"{number}.{rank}", number * interval_ns + rank, rank, 2, launch_id)

    launches = list_launches(directory)

    assert [entry.rank_files for entry in launches] == [{0: f"{n}.0.rank", 1: f"{n}.1.rank"} for n in (0, 1)]
    assert ["may be mixed" in "".join(entry.warnings) for entry in launches] == [interval_ns < LIFETIME_NS] * 2
