"""Score-P's CUBE profiles."""

from random import Random

import pytest
from pytest import approx
from support.corruption import check_report
from support.cube_files import CallNode, write_cube
from support.imports import get_efficiency_factors, index_by, load_document, pick_values

from hpcaudit.errors import HpcauditError
from hpcaudit.importers.recognition import import_file

TWO_RANKS = [(0, "thread"), (1, "thread")]
# The run of files/README.md. Its depth-first order differs from the order of an inclusive metric's rows.
HEAT = CallNode(
    "heat",
    [0, 0],
    (
        CallNode("MPI_Init", [1, 1]),
        CallNode("solve", [3, 7], (CallNode("relax", [1, 1]), CallNode("MPI_Allreduce", [5, 1], visits=2000))),
        CallNode("halo", [0, 0], (CallNode("MPI_Send", [1, 1], visits=1000),)),
        CallNode("unused", [0, 0]),
        CallNode("MPI_Finalize", [0.5, 0.5]),
    ),
)


@pytest.mark.parametrize("options", [{}, {"is_time_inclusive": False}, {"byte_order": ">"}, {"is_compressed": True}])
def test_mpi_profile(options, tmp_path):
    document = load_document(write_cube(tmp_path / "profile.cubex", [HEAT], TWO_RANKS, **options))
    assert get_efficiency_factors(document) == approx((0.6, 0.75, 0.8))
    assert pick_values(document["run"], "ranks nodes elapsed_s command") == (2, 1, 11.5, ["heat"])
    assert pick_values(index_by(document["functions"])["solve"], "self_s total_s calls") == (5, 9, 2)
    site = index_by(document["mpi_sites"], "call")["MPI_Allreduce"]
    assert pick_values(site, "function calls time_s sent_bytes") == ("solve", 4000, 3, None)
    assert index_by(document["findings"], "kind")["load_imbalance"]["gain_s"] == approx(2)


def test_call_tree_and_scaling(cli, tmp_path):
    write_cube(tmp_path / "runs-2/profile.cubex", [HEAT], TWO_RANKS)
    write_cube(tmp_path / "runs-1/profile.cubex", [CallNode("heat", [9], (CallNode("MPI_Init", [1]),))], TWO_RANKS[:1])
    assert "relax" in cli("report", "runs-2", "--view", "calltree")
    _, two_ranks = cli("scaling", tmp_path, "--json")["runs"]
    assert pick_values(two_ranks, "ranks speedup computation") == approx((2, 0.9, 0.75))


def test_openmp_barriers_are_not_useful(tmp_path):
    parallel = CallNode("!$omp parallel @heat.c:5", [6, 2], (CallNode("!$omp implicit barrier @heat.c:9", [0, 4]),))
    path = write_cube(tmp_path / "profile.cubex", [CallNode("heat", [2, 0], (parallel,))], [(0, "thread")] * 2)
    assert get_efficiency_factors(load_document(path)) == approx((0.625, 0.625, 1))


def test_gpu_streams_and_tasks_are_not_cpu_time(tmp_path):
    roots = [
        CallNode("heat", [6, 0], (CallNode("cudaDeviceSynchronize", [4, 0]),)),
        CallNode("KERNELS", [0, 0], (CallNode("relax", [0, 3], visits=30), CallNode("COMPUTE IDLE", [0, 7]))),
        CallNode("TASKS", [0, 0], (CallNode("!$omp task", [2, 0]),)),
    ]
    document = load_document(write_cube(tmp_path / "profile.cubex", roots, [(0, "thread"), (0, "gpu")]))
    assert pick_values(document["run"], "threads elapsed_s") == (1, 10)
    assert [pick_values(row, "name calls time_s") for row in document["gpu"]["kernels"]] == [("relax", 30, 3)]
    assert "TASKS" in document["warnings"][0]


def test_wrong_tar_checksum_of_cubew_4_8(tmp_path):
    path = write_cube(tmp_path / "profile.cubex", [HEAT], TWO_RANKS)
    data = path.read_bytes()
    path.write_bytes(data[:148] + b"000001" + data[154:])
    assert import_file(path).complete


def test_scalasca_directory_gives_the_profile(tmp_path):
    for name in ("profile.cubex", "summary.cubex"):
        write_cube(tmp_path / name, [HEAT], TWO_RANKS)
    (tmp_path / "scorep.cfg").write_text("SCOREP_ENABLE_PROFILING=true\n")
    assert import_file(tmp_path).path.name == "profile.cubex"


@pytest.mark.parametrize(
    ("root", "attributes", "cause"),
    [(HEAT, {"CLUSTERING": "ON"}, "clustered"), (CallNode("heat", [5, -1]), {}, "difference of profiles")],
)
def test_unsupported_profile_is_refused(root, attributes, cause, tmp_path):
    with pytest.raises(HpcauditError, match=cause):
        import_file(write_cube(tmp_path / "profile.cubex", [root], TWO_RANKS, **attributes))


@pytest.mark.parametrize("is_compressed", [False, True])
def test_corrupt_archive(is_compressed, tmp_path):
    path = write_cube(tmp_path / "profile.cubex", [HEAT], TWO_RANKS, is_compressed=is_compressed)
    original, random, messages = path.read_bytes(), Random(0), []
    offsets = [offset for offset, byte in enumerate(original) if byte]
    for attempt in range(100):
        offset = random.choice(offsets)
        path.write_bytes(original[:offset] + random.randbytes(1) + original[offset + 1 :] * (attempt % 10 > 0))
        try:
            (check_report if attempt < 5 else import_file)(path)
        except HpcauditError as error:
            messages.append(str(error))
    assert max(len(message.splitlines()) for message in messages) <= 2
