"""Counts the FLOPs of named functions: with hpcaudit's counting run, and independently with callgrind and objdump."""

import re
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

from elftools.elf.elffile import ELFFile

from hpcaudit.roofline.counting.results import CacheModel
from hpcaudit.roofline.counting.run import CountingRun
from support.cli import run_command


def count_functions(command, module, pattern, cache_bytes=1 << 20, is_continuous=True, **options):
    """Returns the run's result, and what was counted for each function of `module` whose name matches."""
    with Path(module).open("rb") as file:
        symbols = ELFFile(file).get_section_by_name(".symtab").iter_symbols()
        addresses = {
            symbol.name: symbol["st_value"]
            for symbol in symbols
            if symbol["st_size"] and re.fullmatch(pattern, symbol.name)
        }
    with tempfile.TemporaryDirectory() as directory:
        counting_run = CountingRun(Path(directory, "counting"))
        functions = {
            name: counting_run.find_function_range(str(module), address) for name, address in addresses.items()
        }
        model = CacheModel(cache_bytes, {}, is_continuous)
        environment = counting_run.prepare(dict.fromkeys(functions.values()), model, list(map(str, command)))
        result = run_command(*command, env=environment, **options)
        counts = counting_run.read_counts()
        return result, {name: counting_run.get_function_counts(code, counts) for name, code in functions.items()}


def count_callgrind_flops(command):
    """FLOPs of each function in the program `command[0]`, from the count of each instruction."""
    program = str(Path(command[0]).resolve())
    with tempfile.NamedTemporaryFile("r") as profile:
        options = ["--dump-instr=yes", "--dump-line=no", "--compress-pos=no", "--compress-strings=no", "--skip-plt=no"]
        run_command("valgrind", "--tool=callgrind", f"--callgrind-out-file={profile.name}", *options, *command)
        executions, module, is_inclusive = Counter(), None, False
        for line in profile:
            if line.startswith("ob="):
                module = line[3:].strip()
            elif line.startswith("0x") and module == program and not is_inclusive:
                address, count = line.split()
                executions[int(address, 16)] += int(count)
            is_inclusive = line.startswith("calls=")
    flops = Counter()
    for line in subprocess.check_output(["objdump", "-d", "--no-show-raw-insn", program], text=True).splitlines():
        if header := re.fullmatch(r"\w+ <(.+)>:", line):
            function = header[1]
        elif match := re.match(r" *(\w+):\tv?(fn?m\w+|h?add|h?sub|addsub|mul|div|sqrt|min|max)([ps])([sd]) (.*)", line):
            address, operation, shape, precision, operands = match.groups()
            lanes = 1 if shape == "s" else (32 if "ymm" in operands else 16) // (8 if precision == "d" else 4)
            flops[function] += executions[int(address, 16)] * lanes * (2 if operation[0] == "f" else 1)
    return flops
