"""Readable names for GPU kernels, including those that compilers generate for offload directives."""

import re

from hpcaudit.symbols.demangling import demangle_symbol

# The name of a generated kernel embeds the enclosing function and, except with GCC, the line of the directive.
_GENERATED_KERNELS = (
    ("OpenMP target", r"__omp_offloading_[0-9a-f]+_[0-9a-f]+_(?P<function>.+)_l(?P<line>\d+)(_\w+)?"),  # LLVM
    ("OpenMP target", r"nvkernel_(?P<function>.+)_F\d+L(?P<line>\d+)_\d+"),  # NVIDIA HPC SDK
    ("OpenACC", r"(?P<function>\w+)_(?P<line>\d+)_gpu"),  # NVIDIA HPC SDK
    ("OpenACC reduction", r"(?P<function>\w+)_(?P<line>\d+)_gpu__red"),
    ("offload region", r"(?P<function>[^$]+)(\$\w+)?\$ck_L(?P<line>\d+)_\d+.*"),  # Cray Fortran
    ("offload region {index}", r"(?P<function>.+)\$_omp_fn\$(?P<index>\d+)"),  # GCC
)
# NVIDIA's HPC SDK prefixes a static function with its file: "_8layers_c_" for layers.c.
_FILE_PREFIX = re.compile(r"^_\d+\w+?_(c|cc|cpp|cxx)_")
_FLANG_SCOPE = re.compile(r"_Q[MPQ]")


def name_kernel(symbol: str) -> str:
    """Demangles `symbol`. A generated kernel is named like "solve:42 (OpenMP target)"."""
    for description, pattern in _GENERATED_KERNELS:
        if match := re.fullmatch(pattern, symbol.removesuffix(".kd")):
            fields = match.groupdict()
            is_fortran = fields["function"].endswith("_") or _FLANG_SCOPE.match(fields["function"])
            function = demangle_symbol(_FILE_PREFIX.sub("", fields["function"]), "kernel.f90" if is_fortran else None)
            return f"{':'.join(filter(None, (function, fields.get('line'))))} ({description.format(**fields)})"
    return demangle_symbol(symbol)
