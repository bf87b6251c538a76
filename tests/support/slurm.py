"""A real one-node Slurm for the tests, in its own namespaces, so it has no network access and exits with the tests."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from support.cli import HPCAUDIT, run_command
from support.processes import wait_until

# The node claims more CPUs than it has, so that the tests' jobs never wait for each other.
_CONFIGURATION = """
ClusterName=test
SlurmctldHost=node1(127.0.0.1)
SlurmUser=root
MinJobAge=7200
AuthInfo=socket={directory}/munge.socket
StateSaveLocation={directory}
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=pmi2
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
SlurmdParameters=config_overrides
GresTypes=fpga
NodeName=node1 NodeAddr=127.0.0.1 CPUs=16 Gres=fpga:1 State=UNKNOWN
PartitionName=short Nodes=node1 Default=YES State=UP
PartitionName=closed Nodes=node1 State=DOWN
"""

# Name lookup fails unless there is an address besides loopback. This pair of interfaces is not connected to anything.
_START_SCRIPT = """
set -e
PATH=$PATH:/usr/sbin:/sbin
hostname node1
ip link set lo up
ip link add name near type veth peer name far
ip address add 192.0.2.1/24 dev near
ip link set near up
ip link set far up
munged --force --socket=$PWD/munge.socket --key-file=$PWD/munge.key --pid-file=$PWD/munge.pid \
    --log-file=$PWD/munge.log --seed-file=$PWD/munge.seed
slurmctld -D &
slurmd -D &
touch started
read -r _
"""


class SlurmCluster:
    def __init__(self, directory, pid):
        self.env = {"SLURM_CONF": str(directory / "slurm.conf")}
        self._nsenter_argv = ["nsenter", f"--target={pid}", "--net", "--uts"]

    def run_command(self, *argv, env=None, **options):
        return run_command(*self._nsenter_argv, *argv, env=self.env | (env or {}), **options)

    def run_hpcaudit(self, *argv, **options):
        result = self.run_command(HPCAUDIT, *argv, **options)
        assert "Traceback" not in result.stderr, result.stderr
        return result

    def start_process(self, *argv, **options):
        return subprocess.Popen([*self._nsenter_argv, *map(str, argv)], env=os.environ | self.env, **options)

    def submit_job(self, script, directory, ranks=2):
        return self.run_command("sbatch", "--parsable", "-n", ranks, "--wrap", script, cwd=directory).stdout.strip()

    def get_job_state(self, job_id):
        return self.run_command("squeue", "-h", "-t", "all", "-j", job_id, "-o", "%T").stdout.strip()


@contextmanager
def start_slurm_cluster():
    directory = Path(tempfile.mkdtemp(prefix="slurm-"))  # short, because socket paths are limited to 108 bytes
    (directory / "spool").mkdir()
    (directory / "slurm.conf").write_text(_CONFIGURATION.format(directory=directory))
    (directory / "gres.conf").write_text("Name=fpga Count=1 Flags=CountOnly\n")
    (directory / "munge.key").write_bytes(os.urandom(128))
    (directory / "munge.key").chmod(0o600)
    log = directory / "daemons.log"
    # The shell is PID 1 of its namespace. It exits when its stdin closes, and the kernel then kills the daemons.
    unshare = ["unshare", "--net", "--uts", "--pid", "--fork", "--mount-proc", "sh", "-c", _START_SCRIPT]
    env = os.environ | {"SLURM_CONF": str(directory / "slurm.conf")}
    with (
        log.open("w") as output,
        subprocess.Popen(
            unshare, cwd=directory, env=env, stdin=subprocess.PIPE, stdout=output, stderr=output
        ) as daemons,
    ):
        cluster = SlurmCluster(directory, daemons.pid)

        def is_ready():
            assert daemons.poll() is None, log.read_text()
            started = (directory / "started").exists()
            return started and cluster.run_command("sinfo", "-h", "-o", "%T", exit_code=None).stdout.strip() == "idle"

        wait_until(is_ready)
        yield cluster
    shutil.rmtree(directory)
