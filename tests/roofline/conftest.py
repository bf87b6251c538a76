import msgspec
import pytest

from hpcaudit.roofline.ceilings.node import measure_machine


@pytest.fixture(scope="session")
def idle_machine():
    """This node with ceilings that are free of noise, and so high that no point is above them, whatever the load."""
    machine = measure_machine(quick=True)
    ceilings = tuple(msgspec.structs.replace(ceiling, value=1e5, low=1e5) for ceiling in machine.ceilings)
    return msgspec.structs.replace(machine, ceilings=ceilings, other_cpu_load=0.0)
