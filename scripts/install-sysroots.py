"""Installs old glibc versions from conda-forge, for the tests. Usage: install-sysroots.py DIRECTORY VERSION..."""

import asyncio
import sys
from pathlib import Path

import rattler

# Debian's runtime libraries need a newer glibc, and conda-forge's need only 2.17.
RUNTIME_LIBRARIES = ["libgcc", "libgfortran5", "libgomp", "libstdcxx"]


async def install_sysroot(prefix: Path, version: str) -> None:
    system = rattler.Platform.current()
    specifications = [f"sysroot_{system}=={version}", *RUNTIME_LIBRARIES]
    records = await rattler.solve(["conda-forge"], specifications, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)


if __name__ == "__main__":
    for glibc_version in sys.argv[2:]:
        asyncio.run(install_sysroot(Path(sys.argv[1], glibc_version).absolute(), glibc_version))
