"""Compiles the C parts into every wheel, editable ones included."""

import runpy
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class NativeBuildHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        package = Path(self.root, "src", "hpcaudit")
        native = runpy.run_path(str(package / "probe" / "build.py"))
        if version == "editable":
            native["build_native"](package / "_native")
        else:
            self._output = tempfile.TemporaryDirectory()
            native["build_native"](Path(self._output.name))
            build_data["force_include"][self._output.name] = "hpcaudit/_native"
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{native['get_platform_tag']()}"
