"""Some ranks have more work than others, and the others wait for them."""

from collections.abc import Iterator

import polars as pl

from hpcaudit.findings.evidence import Evidence, Row
from hpcaudit.findings.rules import CPU_SHARING_KINDS, register_rule
from hpcaudit.model.finding import Finding
from hpcaudit.model.formatting import format_duration, format_percent

# A function must explain this fraction of the excess to be named as its cause.
_MIN_EXPLAINED_FRACTION = 0.25
_MIN_INTRA_NODE_FRACTION = 0.05


@register_rule("Load imbalance", causes=(*CPU_SHARING_KINDS, "outlier_node", "single_rank_io"))
def find_load_imbalance(evidence: Evidence) -> Iterator[Finding]:
    factors, efficiency = evidence.mpi, evidence.analysis.efficiency
    if factors is None or factors.load_balance is None or factors.communication is None:
        return
    max_useful_s = factors.communication * evidence.window_s
    gain_s = max_useful_s * (1 - factors.load_balance)
    busiest = evidence.ranks["rank"].first()
    rank_label = "the busiest rank" if busiest is None else f"rank {busiest!s}"
    statements = [
        f"Load balance is {format_percent(factors.load_balance)}: {rank_label} computes for "
        f"{format_duration(max_useful_s)}, "
        f"the mean rank for {format_duration(max_useful_s - gain_s)}."
    ]
    cause = _find_imbalanced_function(evidence, gain_s)
    if cause:
        statements.append(
            f"{cause['function']} takes {format_duration(cause['excess_s'])} longer there than on the mean rank."
        )
    if efficiency.load_balance_within_nodes is not None:
        intra_node_s = max_useful_s * (1 - efficiency.load_balance_within_nodes)
        is_worthwhile = intra_node_s > _MIN_INTRA_NODE_FRACTION * gain_s
        effect = (
            f"save up to {format_duration(intra_node_s)}"
            if is_worthwhile
            else "hardly help: the imbalance is between nodes"
        )
        statements.append(f"Lending idle cores inside each node, as DLB does, would {effect}.")
    function = cause["function"] if cause else None
    yield Finding(
        kind="load_imbalance",
        **evidence.find_hottest_line(function),
        gain_s=gain_s,
        gain_if="all ranks had the same work",
        text=f"Load imbalance{f' in {function}' if function else ''}: the other ranks wait for {rank_label}",
        evidence=statements,
        next_step=f"Divide the work of {function or 'the ranks'} by its measured cost, so that {rank_label} gets less, "
        "or turn on the program's own load balancing.",
    )


def _find_imbalanced_function(evidence: Evidence, gain_s: float) -> Row | None:
    if evidence.ranks.is_empty():
        return None
    on_busiest_s = pl.col("time_s").filter(pl.col("rank") == evidence.ranks["rank"][0]).sum()
    excesses = (
        evidence.self_times.group_by("function")
        .agg(excess_s=on_busiest_s - pl.sum("time_s") / evidence.ranks.height)
        .filter(pl.col("excess_s") > _MIN_EXPLAINED_FRACTION * gain_s)
        .sort("excess_s", "function")
    )
    return excesses.row(-1, named=True) if excesses.height else None
