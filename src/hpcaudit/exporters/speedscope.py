"""speedscope's own JSON, as described by https://www.speedscope.app/file-format-schema.json."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from hpcaudit.model.stacks import StackTime


def write_profile(stacks: Sequence[StackTime], title: str, path: Path) -> None:
    frame_indices: dict[str, int] = {}
    weights_s: dict[tuple[int, ...], float] = defaultdict(float)
    for frames, self_s in stacks:
        weights_s[tuple(frame_indices.setdefault(frame.function, len(frame_indices)) for frame in frames)] += self_s
    files = {frame.function: {"file": frame.file} for frames, _ in stacks for frame in frames if frame.file}
    samples = sorted(weights_s)
    profile = {
        "type": "sampled",
        "name": title,
        "unit": "seconds",
        "startValue": 0,
        "endValue": sum(weights_s.values()),
        "samples": samples,
        "weights": [weights_s[sample] for sample in samples],
    }
    document = {
        "$schema": "https://www.speedscope.app/file-format-schema.json",
        "exporter": "hpcaudit",
        "name": title,
        "shared": {"frames": [{"name": name, **files.get(name, {})} for name in frame_indices]},
        "profiles": [profile],
    }
    path.write_text(json.dumps(document), encoding="utf-8")
