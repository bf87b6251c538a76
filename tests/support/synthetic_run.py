"""Synthetic runs in the real format, with known answers. Each rank's file is about as large as one of LAMMPS's.

    python tests/support/synthetic_run.py DIRECTORY RANKS

All ranks do the same work, to within 1%, but one node takes 30% longer over all of it; the others wait in MPI.
No program exists, so the names come from `symbols/`, as they do for a run whose program has been deleted.
"""

import itertools
import sys
from pathlib import Path

import numpy as np
import polars as pl

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parent.parent))

from hpcaudit.execution.manifest import Manifest, write_manifest
from hpcaudit.model.tables import SCHEMAS
from hpcaudit.storage.stable_ids import hash_strings, mix_bits
from hpcaudit.symbols.cache import SymbolCache
from support.rank_files import encode_table, write_rank_file

WORK_S, SLOWDOWN, TRANSFER_S, STARTUP_S, SHUTDOWN_S = 60, 1.3, 2, 1, 0.1
HOT_FRACTIONS = {"pair_forces": 0.6, "build_neighbours": 0.2, "integrate": 0.1}
STEPS, MESSAGE_BYTES, PEAK_BYTES = 1000, 40_000, 400_000_000
TICKS_PER_S = 1_000_000_000
COMMAND = ["./md", "-in", "melt.txt"]

_BUILD_ID = "5" * 40
_CALLS = {
    "own": "own",
    "MPI_Init": "setup",
    "MPI_Finalize": "setup",
    "MPI_Allreduce": "collective",
    "MPI_Bcast": "collective",
    "MPI_Send": "send",
    "MPI_Irecv": "receive",
    "MPI_Wait": "wait",
}
_STAGES, _MPI_SITES, _ADDRESSES_PER_FUNCTION, _SAMPLED_LEAVES, _HISTORY_POINTS = 20, 60, 64, 250, 200
_WORKERS = [*HOT_FRACTIONS, *(f"helper_{number}" for number in range(37))]
_FUNCTIONS = ["main", "run_steps", *(f"stage_{number}" for number in range(_STAGES)), *_WORKERS]
_FIRST_WORKER = len(_FUNCTIONS) - len(_WORKERS)
_HELPERS = len(_WORKERS) - len(HOT_FRACTIONS)
# The path of the first worker's samples; the others' follow it.
FIRST_LEAF_PATH = 1 + _FIRST_WORKER + 2 + _MPI_SITES


def _compute_offset(function, address):
    return 0x1000 * (np.asarray(function) + 1) + 4 * np.asarray(address)


class SyntheticRun:
    """Its attributes are the known answers. A subclass may override `build_tables` and `build_trace_blocks`."""

    def __init__(self, ranks, ranks_per_node=None, seed=0, steps=STEPS):
        self.ranks, self.seed, self.steps = ranks, seed, steps
        self.fractions = np.r_[
            list(HOT_FRACTIONS.values()), np.full(_HELPERS, (1 - sum(HOT_FRACTIONS.values())) / _HELPERS)
        ]
        self.ranks_per_node = ranks_per_node or min(128, max(1, ranks // 8))
        self.nodes = -(-ranks // self.ranks_per_node)
        self.slow_host = self.get_host(ranks * 2 // 3)
        is_slow = np.array([self.get_host(rank) == self.slow_host for rank in range(ranks)])
        noise = np.random.default_rng(seed).uniform(0.99, 1.01, ranks)
        self.work_s = WORK_S * noise * np.where(is_slow, SLOWDOWN, 1)
        self.window_s = self.work_s.max() + TRANSFER_S
        self.load_balance = self.work_s.mean() / self.work_s.max()
        self.communication = self.work_s.max() / self.window_s
        self.allreduce_calls = ranks * self.steps * _MPI_SITES // 5
        libraries = range(2, 126)
        self._shared_tables = [
            encode_table("command", word=COMMAND),
            encode_table(
                "calls",
                call=np.arange(len(_CALLS)),
                name=list(_CALLS),
                group=["USER", *["MPI"] * (len(_CALLS) - 1)],
                kind=list(_CALLS.values()),
            ),
            encode_table(
                "modules",
                module=[1, *libraries],
                is_mpi=[0, *(number > 60 for number in libraries)],
                path=["/synthetic/md", *(f"/synthetic/software/stack/2027/lib64/libpart{n}.so.1" for n in libraries)],
                build_id=[_BUILD_ID, *(f"{number:040x}" for number in libraries)],
            ),
            encode_table("notes", topic=["counters"], text=["the run is synthetic"]),
        ]

    def get_host(self, rank):
        return f"node{rank // self.ranks_per_node:04}"

    def list_neighbours(self, rank):
        """In a periodic grid of three dimensions."""
        side = round(self.ranks ** (1 / 3))
        return sorted({(rank + sign * side**axis) % self.ranks for axis in range(3) for sign in (-1, 1)})

    def write(self, directory):
        directory.mkdir(parents=True)
        for rank in range(self.ranks):
            name = f"{self.get_host(rank)}.{1000 + rank}.{0x6645669B6AA4C + rank:x}.rank"
            write_rank_file(directory / name, self.build_tables(rank).values(), self.build_trace_blocks(rank))
        _write_symbols(directory / "symbols")
        write_manifest(directory, Manifest(["srun", "-n", str(self.ranks), *COMMAND], 101, 0))
        return directory

    def build_trace_blocks(self, rank):
        return ()

    def build_tables(self, rank):
        """By name. Ticks are nanoseconds."""
        random = np.random.default_rng([self.seed, rank])
        lifetime_ns = round((STARTUP_S + self.window_s + SHUTDOWN_S) * TICKS_PER_S)
        cpu, peers = rank % self.ranks_per_node, self.list_neighbours(rank)
        sent = self.steps * _MPI_SITES // 5 // len(peers)
        ages = np.linspace(0, 1, _HISTORY_POINTS + 1)[1:]
        tables = {
            "process": encode_table(
                "process",
                pid=1000 + rank,
                start_unix_ns=1_800_000_000 * 10**9 + rank * 1000,
                start_ticks=10**12,
                start_ns=10**12,
                end_ticks=10**12 + lifetime_ns,
                end_ns=10**12 + lifetime_ns,
                user_us=lifetime_ns // 1000,
                system_us=0,
                peak_memory_bytes=PEAK_BYTES,
                minor_faults=random.integers(90_000, 99_000),
                major_faults=0,
                voluntary_switches=random.integers(100),
                involuntary_switches=random.integers(100),
                launcher_rank_plus_1=rank + 1,
                launcher_size_plus_1=self.ranks + 1,
                mpi_state=3,
                mpi_rank=rank,
                mpi_size=self.ranks,
                host=[self.get_host(rank)],
                ending=["exit"],
            ),
            "threads": encode_table(
                "threads", thread=0, is_openmp=0, cpu_ns=lifetime_ns, module=0, offset=0, cpu_mask=[f"{1 << cpu:x}"]
            ),
            **dict(zip(("command", "calls", "modules", "notes"), self._shared_tables, strict=True)),
            **self._build_code_tables(rank, random),
            "peers": encode_table("peers", peer=peers, messages=sent, sent_bytes=sent * MESSAGE_BYTES),
            "history": encode_table(
                "history",
                age_ticks=ages * lifetime_ns - random.integers(10**6, size=ages.size),
                mpi_ticks=ages * (lifetime_ns - self.work_s[rank] * TICKS_PER_S),
                openmp_ticks=0,
                io_ticks=0,
                memory_bytes=PEAK_BYTES - 4096 * random.integers(100, size=ages.size),
            ),
        }
        if cpu == 0:
            cpus = np.arange(self.ranks_per_node)
            tables["cpus"] = encode_table("cpus", cpu=cpus, core=cpus, numa_node_plus_1=1 + cpus // 64)
        return tables

    def _build_code_tables(self, rank, random):
        """Site 1 is the work, 2 and 3 are MPI_Init and MPI_Finalize, and the others cycle through five calls."""
        numbers = np.arange(_MPI_SITES)
        call, stage = 3 + numbers % 5, numbers % _STAGES
        # All waiting for the slow node is at the first MPI_Allreduce.
        mpi_s = random.dirichlet(np.full(_MPI_SITES, 200)) * TRANSFER_S
        mpi_s[0] += self.work_s.max() - self.work_s[rank]
        ticks = np.r_[self.work_s[rank], STARTUP_S, SHUTDOWN_S, mpi_s] * TICKS_PER_S
        calls = np.r_[0, 1, 1, np.full(_MPI_SITES, self.steps)]
        size_bytes = np.r_[0, 0, 0, np.array([8, 64, MESSAGE_BYTES, MESSAGE_BYTES, 0])[numbers % 5]]
        call = np.r_[0, 1, 2, call]
        site_offsets = np.r_[_compute_offset(0, [1, 2]), _compute_offset(2 + stage, 2 + numbers // _STAGES)]
        sites = encode_table(
            "sites",
            site=1 + np.arange(call.size),
            thread=0,
            phase=np.r_[1, 0, 2, np.ones(_MPI_SITES)],
            context=0,
            call=call,
            size_class=np.frexp(size_bytes)[1],
            data_file=0,
            calls=calls,
            ticks=ticks,
            min_ticks_plus_1=np.r_[0, ticks[1:3] + 1, np.full(_MPI_SITES, 20_001)],
            max_ticks=np.r_[0, ticks[1:3], ticks[3:] * 3 / self.steps],
            transfers=calls * (size_bytes > 0),
            sent_bytes=calls * size_bytes * (call != 6),
            received_bytes=calls * size_bytes * (call != 5),
            off_cpu_ticks=0,
            module=call > 0,
            offset=np.r_[0, site_offsets],
        )
        # As in a real run, each rank samples different addresses of the same functions.
        sampled = random.choice(len(_WORKERS) * (_ADDRESSES_PER_FUNCTION - 1), _SAMPLED_LEAVES, replace=False)
        worker = np.r_[np.arange(len(_WORKERS)), sampled % len(_WORKERS)]
        address = np.r_[np.zeros(len(_WORKERS), int), 1 + sampled // len(_WORKERS)]
        weights = random.uniform(0.5, 1.5, worker.size)
        weights *= (self.fractions / np.bincount(worker, weights))[worker]
        # Path 1 is main, 2 is run_steps, and then come the stages, the sites and the leaves.
        paths = encode_table(
            "paths",
            parent=np.r_[0, 1, np.full(_STAGES, 2), 0, 0, np.full(_MPI_SITES, 2), 3 + worker % _STAGES],
            module=1,
            offset=np.r_[
                _compute_offset(np.arange(_FIRST_WORKER), 0),
                site_offsets,
                _compute_offset(_FIRST_WORKER + worker, address),
            ],
        )
        samples = encode_table(
            "samples",
            site=np.r_[2 + np.arange(site_offsets.size), np.ones(worker.size)],
            path=1 + _FIRST_WORKER + np.arange(site_offsets.size + worker.size),
            kiloticks=np.r_[ticks[1:], weights * ticks[0]] / 1000,
        )
        return {"sites": sites, "paths": paths, "samples": samples}


def _write_symbols(directory):
    addresses = list(itertools.product(range(len(_FUNCTIONS)), range(_ADDRESSES_PER_FUNCTION)))
    offsets = _compute_offset(*np.transpose(addresses))
    names = pl.DataFrame(
        {
            "location": mix_bits(hash_strings(pl.Series([_BUILD_ID])).to_numpy() + offsets.astype(np.uint64)),
            "offset": offsets,
            "function": [_FUNCTIONS[function] for function, _ in addresses],
            "line": [100 * function + 1 + address // 2 for function, address in addresses],
        }
    ).with_columns(module=pl.lit("/synthetic/md"), group=pl.lit("USER"), file=pl.lit("/synthetic/md.c"), depth=0)
    cache = SymbolCache(directory)
    cache.locations, cache.frames = (
        pl.concat([existing, names.select(existing.columns).cast(SCHEMAS[name])])
        for name, existing in (("locations", cache.locations), ("frames", cache.frames))
    )
    cache.save()


if __name__ == "__main__":
    SyntheticRun(int(sys.argv[2])).write(Path(sys.argv[1]))
