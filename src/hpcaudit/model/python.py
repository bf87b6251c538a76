"""Attributes the time of Python and JIT programs to the user's own code."""

from enum import IntEnum

import polars as pl

# Synthetic functions. probe/python/frame_table.h has the first three too.
INTERPRETER, GARBAGE_COLLECTION, COMPILATION = "(Python interpreter)", "(garbage collection)", "(JIT compilation)"
GIL_WAIT = "(waiting for the GIL)"
IMPORT_PREFIX = "import "
# The `module` of locations in code that Numba or Julia generated.
JIT_MODULE = "(JIT)"

PYTHON_GROUPS = ("PYTHON", "PYTHON_LIB")
# These two select rows of the `locations` table.
IS_IMPORT = (pl.col("group") == "PYTHON_LIB") & pl.col("file").is_null()
IS_USER_SCRIPT = pl.col("group").is_in(["PYTHON", "JIT"]) | (
    pl.col("module").eq_missing(JIT_MODULE) & (pl.col("group") == "USER")
)


class _Role(IntEnum):
    NATIVE_LIBRARY = 0
    NATIVE_USER = 1
    PYTHON_LIBRARY = 2
    SCRIPT = 3
    IMPORT = 4


# A frame with the key's role is folded into its caller's target if that has one of these roles.
_FOLDS_INTO = {
    _Role.NATIVE_LIBRARY: {_Role.PYTHON_LIBRARY, _Role.SCRIPT, _Role.IMPORT},
    _Role.PYTHON_LIBRARY: {_Role.SCRIPT, _Role.IMPORT},
    _Role.IMPORT: {_Role.IMPORT},
}


def find_folded_paths(paths: pl.DataFrame, locations: pl.DataFrame) -> dict[int, int]:
    """Maps each path that ends in a library below Python or JIT code to the prefix whose time it counts for.

    That target ends at the innermost frame of the user's, or at the outermost import below it. Without such a frame,
    it ends at the innermost Python frame. Native code with source lines counts as the user's own.
    """
    role = (
        pl.when(IS_USER_SCRIPT)
        .then(_Role.SCRIPT.value)
        .when(IS_IMPORT)
        .then(_Role.IMPORT.value)
        .when(pl.col("group") == "PYTHON_LIB")
        .then(_Role.PYTHON_LIBRARY.value)
        .when(pl.col("group") == "USER", pl.col("line").is_not_null())
        .then(_Role.NATIVE_USER.value)
        .otherwise(_Role.NATIVE_LIBRARY.value)
    )
    roles = locations.select("location", role=role)
    if not (roles["role"] >= _Role.PYTHON_LIBRARY).any():
        return {}
    rows = paths.select("path", "parent", "location").join(roles, on="location").drop("location")
    nodes = {path: (parent, role) for path, parent, role in rows.iter_rows()}
    targets: dict[int, tuple[int, _Role]] = {0: (0, _Role.NATIVE_USER)}
    for leaf in nodes:
        unresolved = [leaf]
        while unresolved[-1] not in targets:
            unresolved.append(nodes[unresolved[-1]][0])
        for path in reversed(unresolved[:-1]):
            parent, path_role = nodes[path]
            is_folded = targets[parent][1] in _FOLDS_INTO.get(path_role, ())
            targets[path] = targets[parent] if is_folded else (path, path_role)
    return {path: target for path, (target, _) in targets.items() if target != path}
