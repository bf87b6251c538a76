"""Demangles C++ and Fortran symbols."""

import re

import pycxxfilt

# Suffixes of compiler-generated clones and partitions. OpenMP's outlined bodies keep their suffix.
_CLONE_SUFFIX = re.compile(
    r"(\.(isra|constprop|part|cold|lto_priv|llvm|localalias|clone|specialized|__uniq)(\.\d+)*)+$"
)
_FORTRAN_SUFFIX = re.compile(r"\.f(or|90|95|03|08|pp)?$", re.IGNORECASE)
# gfortran, Intel and Flang.
_MODULE_PROCEDURE = re.compile(r"__(\w+?)_MOD_(\w+)|([a-z]\w*?)_mp_(\w+)_|_QM([a-z0-9_]+)P([a-z0-9_]+)")


def demangle_symbol(symbol: str, source_file: str | None = None) -> str:
    """The name has no parameters or return type, so overloads share it."""
    stem, dot, suffix = _CLONE_SUFFIX.sub("", symbol.partition("@")[0]).partition(".")
    if stem.startswith("_Z"):
        stem = _strip_signature(_demangle_cxx(stem))
    elif procedure := _MODULE_PROCEDURE.fullmatch(stem):
        stem = "::".join(filter(None, procedure.groups()))
    elif source_file and _FORTRAN_SUFFIX.search(source_file) and stem != "MAIN__":
        stem = stem.removeprefix("_QP").removesuffix("_")
    return stem + dot + suffix


def _demangle_cxx(symbol: str) -> str:
    try:
        return pycxxfilt.demangle(symbol) or symbol
    except ValueError:
        return symbol


def _strip_signature(name: str) -> str:
    end, depth = len(name), 0
    for position in range(name.rfind(")"), -1, -1):
        depth += {")": 1, "(": -1}.get(name[position], 0)
        if depth == 0:
            end = position
            break
    name = re.sub(r"\[abi:\w+\]", "", name[:end])
    if not name.endswith(">"):
        return name
    # Only templates are demangled with a return type. The `<` and `>` of an operator's name are not brackets.
    start = 0
    for position, character in enumerate(name.partition("operator")[0]):
        depth += (character in "<({") - (character in ">)}")
        if character == " " and depth == 0:
            start = position + 1
    return name[start:]
