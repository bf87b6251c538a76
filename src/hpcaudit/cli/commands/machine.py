"""Describe this node, and measure its compute and bandwidth ceilings.

Run it where your program runs, as in `srun --exclusive hpcaudit machine`. It uses the cores and GPUs that it is
given, and caches the cores' ceilings for `hpcaudit roofline`.
"""

import argparse
import math
from contextlib import nullcontext
from pathlib import Path

from hpcaudit.errors import HpcauditError
from hpcaudit.model.plot_formats import PLOT_FORMATS


def _parse_positive_number(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number, such as 2 or 2.4")


def _parse_plot_path(text: str) -> Path:
    if Path(text).suffix[1:].lower() not in PLOT_FORMATS:
        raise argparse.ArgumentTypeError(f"{text!r} must end in one of .{', .'.join(PLOT_FORMATS)}")
    return Path(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--quick", action="store_true", help="fewer trials, and no sweep of threads or NUMA nodes")
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    parser.add_argument(
        "--plot", type=_parse_plot_path, metavar="FILE", help="draw the roofs into a new .svg, .png or .pdf"
    )
    data_sheet_group = parser.add_argument_group("values from the data sheet, for the theoretical peaks")
    data_sheet_group.add_argument(
        "--ghz", type=_parse_positive_number, metavar="X", help="clock frequency of a core under load"
    )
    data_sheet_group.add_argument(
        "--fma-units", type=_parse_positive_number, metavar="N", help="FMA units in a core, at full vector width"
    )
    data_sheet_group.add_argument(
        "--memory-mts", type=_parse_positive_number, metavar="N", help="transfer rate, such as 4800 for DDR5-4800"
    )
    data_sheet_group.add_argument(
        "--memory-channels", type=_parse_positive_number, metavar="N", help="64-bit channels, over all sockets"
    )


def execute(arguments: argparse.Namespace) -> int:
    import msgspec

    from hpcaudit.execution.output_file import create_output_file
    from hpcaudit.roofline.ceilings.gpu import add_gpu_ceilings
    from hpcaudit.roofline.ceilings.node import measure_machine
    from hpcaudit.roofline.ceilings.peaks import DataSheet

    if (arguments.memory_mts is None) != (arguments.memory_channels is None):
        raise HpcauditError("the DRAM peak needs both --memory-mts and --memory-channels.")
    data_sheet = DataSheet(arguments.ghz, arguments.fma_units, arguments.memory_mts, arguments.memory_channels)
    # The plot's path is checked before the measurement, which takes seconds.
    with create_output_file(arguments.plot, option="--plot") if arguments.plot else nullcontext() as plot_path:
        machine = add_gpu_ceilings(measure_machine(arguments.quick, data_sheet))
        if plot_path:
            from hpcaudit.report.plots.roofline import plot_roofline, save_plot

            save_plot(plot_roofline(machine), plot_path)
    if arguments.json:
        print(msgspec.json.format(msgspec.json.encode(machine)).decode())
    else:
        from hpcaudit.report.machine import build_machine_blocks
        from hpcaudit.report.renderers.terminal.blocks import print_blocks
        from hpcaudit.report.renderers.terminal.style import make_console

        print_blocks(make_console(), build_machine_blocks(machine))
    return 0
