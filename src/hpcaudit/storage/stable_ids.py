"""IDs that are the same in every rank, shard and version. Polars's own hashes may change between its releases."""

import hashlib

import numpy as np
import numpy.typing as npt
import polars as pl

Ids = npt.NDArray[np.uint64]

_CHAIN_FACTOR = np.uint64(0x9E3779B97F4A7C15)


def hash_strings(texts: pl.Series) -> pl.Series:
    distinct = texts.unique()
    hashes = [int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest()) for text in distinct]
    return texts.replace_strict(distinct, pl.Series(hashes, dtype=pl.UInt64), return_dtype=pl.UInt64).cast(pl.UInt64)


def mix_bits(values: Ids) -> Ids:
    """The finaliser of SplitMix64 (Steele, Lea and Flood, 2014). It maps 0 to 0."""
    values = (values ^ values >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return values ^ values >> np.uint64(31)


def extend_chain(chains: Ids, links: Ids) -> Ids:
    """The ID of each chain with one more link. The empty chain is 0."""
    return chains * _CHAIN_FACTOR + mix_bits(links + np.uint64(1))


def compute_chain_ids(parents: npt.NDArray[np.int64], links: Ids) -> Ids:
    """`extend_chain` from the root down to every node of a forest. `parents` holds row numbers, and -1 at a root.

    Each pass doubles the length of chain that is covered, so a depth of 500 takes nine passes.
    """
    ids, parents, factor = extend_chain(np.zeros_like(links), links), parents.copy(), np.array([_CHAIN_FACTOR])
    rows = np.flatnonzero(parents >= 0)
    while rows.size:
        ids[rows] += ids[parents[rows]] * factor
        parents[rows] = parents[parents[rows]]
        rows, factor = rows[parents[rows] >= 0], factor * factor
    return ids
