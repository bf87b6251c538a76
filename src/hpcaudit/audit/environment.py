"""The allowlist of environment variables that an audit records. Reports are shared, and environments hold secrets."""

import contextlib
from pathlib import Path

import msgspec

from hpcaudit.execution.events import escape_undecodable
from hpcaudit.execution.inheritance import get_inherited_environment

_FILE_NAME = "environment.json"
# Exact names rather than prefixes, since SLURM_JWT, for example, is a credential.
_ALLOWLIST = """
    OMP_NUM_THREADS OMP_PROC_BIND OMP_PLACES OMP_SCHEDULE OMP_WAIT_POLICY OMP_DYNAMIC OMP_STACKSIZE
    GOMP_CPU_AFFINITY KMP_AFFINITY KMP_BLOCKTIME MKL_NUM_THREADS OPENBLAS_NUM_THREADS
    OMPI_MCA_pml OMPI_MCA_btl I_MPI_PIN_DOMAIN I_MPI_FABRICS MPICH_GPU_SUPPORT_ENABLED UCX_TLS FI_PROVIDER
    CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES LOADEDMODULES
    SLURM_CLUSTER_NAME SLURM_JOB_PARTITION SLURM_JOB_NODELIST SLURM_CPUS_PER_TASK
"""


def save_environment(directory: Path) -> None:
    environment = get_inherited_environment()
    values = {name: escape_undecodable(environment.get(name, "")) for name in _ALLOWLIST.split()}
    (directory / _FILE_NAME).write_bytes(msgspec.json.encode({name: value for name, value in values.items() if value}))


def read_environment(directory: Path) -> dict[str, str]:
    with contextlib.suppress(OSError, ValueError, msgspec.DecodeError):
        return msgspec.json.decode((directory / _FILE_NAME).read_bytes(), type=dict[str, str])
    return {}
