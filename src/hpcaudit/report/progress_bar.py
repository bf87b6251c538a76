"""A progress bar for reading and analysing a long trace."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from hpcaudit.model.progress import ProgressCallback
from hpcaudit.report.renderers.terminal.style import make_console

_DISPLAY_DELAY_S = 1.0


@contextmanager
def show_progress_bar() -> Iterator[ProgressCallback]:
    """Yields a progress callback. The bar appears only on a terminal, after `_DISPLAY_DELAY_S`."""
    shown_from_s = time.monotonic() + _DISPLAY_DELAY_S
    with ExitStack() as stack:
        bar = cache(lambda: stack.enter_context(_open_bar()))

        def update_progress(description: str, fraction: float) -> None:
            if time.monotonic() > shown_from_s and sys.stderr.isatty():
                bar()(description, fraction)

        yield update_progress


@contextmanager
def _open_bar() -> Iterator[ProgressCallback]:
    from rich import progress

    columns = (progress.TextColumn("{task.description:28}"), progress.BarColumn(), progress.TaskProgressColumn())
    with progress.Progress(*columns, console=make_console(sys.stderr), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=1)
        yield lambda description, fraction: bar.update(task, description=description, completed=fraction)
