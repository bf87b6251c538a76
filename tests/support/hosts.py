"""Two hosts on one machine: network namespaces joined by a veth pair."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path

from support.cli import run_command
from support.processes import wait_until
from support.programs import MPICH_5


@dataclass(frozen=True)
class TwoHosts:
    here: list
    """The command prefix that runs a command on the first host."""
    address: str
    agent: Path
    """A mock of ssh to the second host, `far`, which has its own name and clocks and none of our environment."""

    def build_launch_command(self, mpi, *words):
        """One rank on each. Not with MPICH 4.0, whose MPI_Finalize hangs over TCP in a few runs of a hundred."""
        if mpi is MPICH_5:
            remote = ["-launcher", "rsh", "-launcher-exec", self.agent, "-localhost", self.address]
            remote += ["-hosts", "localhost,far", "-genv", "UCX_TLS", "tcp,self", "-genv", "UCX_NET_DEVICES", "wire"]
        else:
            remote = ["--mca", "plm_rsh_agent", self.agent, "--host", "localhost,far", "--bind-to", "none"]
        return [*self.here, *mpi.launch(2, *remote, *words)]


@contextlib.contextmanager
def create_two_hosts(directory):
    near, far, subnet = f"near{os.getpid()}", f"far{os.getpid()}", f"10.213.{os.getpid() % 250}"
    agent = directory / "agent"
    agent.write_text(
        "#!/bin/bash\nwhile [[ $1 == -* ]]; do shift; done\n"
        f"exec ip netns exec {far} unshare --uts --time --monotonic=86400 --fork "
        'env -i PATH=/usr/bin:/bin HOME="$HOME" sh -c "hostname far; ${*:2}"\n'
    )
    agent.chmod(0o755)
    try:
        for host in (near, far):
            run_command("ip", "netns", "add", host)
        run_command("ip", "-n", near, "link", "add", "wire", "type", "veth", "peer", "name", "wire", "netns", far)
        for number, host in enumerate((near, far), 1):
            run_command("ip", "-n", host, "address", "add", f"{subnet}.{number}/24", "dev", "wire")
            for link in ("wire", "lo"):
                run_command("ip", "-n", host, "link", "set", link, "up")
        # The kernel may take a second to bring the link up, and UCX skips a link that is not running.
        wait_until(
            lambda: all(
                "state UP" in run_command("ip", "-n", host, "link", "show", "wire").stdout for host in (near, far)
            )
        )
        yield TwoHosts(["ip", "netns", "exec", near], f"{subnet}.1", agent)
    finally:
        for host in (near, far):
            run_command("ip", "netns", "delete", host, exit_code=None)
