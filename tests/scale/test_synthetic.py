"""A run of more ranks than one shard holds, with known answers."""

import pytest
from support.synthetic_run import HOT_FRACTIONS, SLOWDOWN, WORK_S, SyntheticRun

import hpcaudit as package

SYNTHETIC_RUN = SyntheticRun(600)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return package.load(SYNTHETIC_RUN.write(tmp_path_factory.mktemp("synthetic") / "run"))


def test_metrics_equal_the_known_answers(report):
    assert (report.run.ranks, report.run.nodes, report.run.complete) == (SYNTHETIC_RUN.ranks, SYNTHETIC_RUN.nodes, True)
    assert report.warnings == []
    assert report.efficiency.load_balance == pytest.approx(SYNTHETIC_RUN.load_balance)
    assert report.efficiency.communication == pytest.approx(SYNTHETIC_RUN.communication)
    for name, fraction in HOT_FRACTIONS.items():
        assert report.functions.filter(name=name)["self_s"].item() == pytest.approx(
            fraction * SYNTHETIC_RUN.work_s.mean(), 1e-4
        )
    assert report.mpi_sites.filter(call="MPI_Allreduce")["calls"].sum() == SYNTHETIC_RUN.allreduce_calls
    assert sorted(report.rank_pairs.filter(sender=599)["receiver"]) == SYNTHETIC_RUN.list_neighbours(599)


def test_slow_node_is_the_first_finding(report):
    finding = report.findings[0]

    assert (finding.kind, SYNTHETIC_RUN.slow_host in finding.text) == ("outlier_node", True)
    assert finding.gain_s == pytest.approx((SLOWDOWN - 1) * WORK_S, 0.02)
