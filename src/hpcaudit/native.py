"""Locates the compiled libraries and programs."""

from pathlib import Path

from hpcaudit.errors import HpcauditError


def get_native_path(name: str) -> Path:
    path = Path(__file__).resolve().parent / "_native" / name
    if not path.exists():
        raise HpcauditError(f"{path} is missing from this installation. Reinstall hpcaudit with pip.")
    return path
