"""Reads the result that `hpcaudit roofline` stores in the directory of its profiled run."""

from pathlib import Path

import msgspec

from hpcaudit.errors import HpcauditError
from hpcaudit.model.roofline import ROOFLINE_FILE, ROOFLINE_SCHEMA, Roofline


def read_roofline(directory: Path) -> Roofline:
    path = directory / ROOFLINE_FILE
    try:
        result = msgspec.json.decode(path.read_bytes(), type=Roofline)
    except (OSError, msgspec.MsgspecError) as error:
        raise HpcauditError(f"cannot read {path}: {error}. `hpcaudit roofline` makes it.") from error
    if result.schema != ROOFLINE_SCHEMA:
        raise HpcauditError(f"{path} has format {result.schema}, and this hpcaudit reads {ROOFLINE_SCHEMA}.")
    return result
