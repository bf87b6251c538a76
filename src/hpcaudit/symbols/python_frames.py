"""Names and classifies the Python frames and synthetic frames that the probe records."""

from enum import IntEnum

from hpcaudit.model.python import COMPILATION, IMPORT_PREFIX
from hpcaudit.symbols.lookup import SourceFrame


class FrameKind(IntEnum):
    """As in probe/python/frame_table.h."""

    USER = 0
    LIBRARY = 1
    IMPORT = 2
    RUNTIME = 3


def describe_python_frame(kind: int, text: str) -> tuple[str, SourceFrame]:
    """The group and the frame of `text`, which is "line:function:file"."""
    line, function, file = text.split(":", 2)
    if kind == FrameKind.IMPORT:
        return "PYTHON_LIB", SourceFrame(IMPORT_PREFIX + function)
    if kind == FrameKind.RUNTIME:
        return "JIT" if function == COMPILATION else "PYTHON", SourceFrame(function)
    # A nested function is named as in its source. A lambda or comprehension needs the enclosing name.
    inner_name = function.rpartition(".<locals>.")[2]
    name = function.replace(".<locals>", "") if inner_name.startswith("<") else inner_name
    return "PYTHON" if kind == FrameKind.USER else "PYTHON_LIB", SourceFrame(name, file, int(line))
