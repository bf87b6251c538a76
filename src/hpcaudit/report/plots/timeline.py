"""The data that timeline.js draws the timeline from."""

import base64
from typing import Any

import numpy as np

from hpcaudit.analysis.gpu.streams import STREAM_ACTIVITIES
from hpcaudit.analysis.rank_bins import ActivityTimeline, FloatArray
from hpcaudit.model.categories import ACTIVITIES
from hpcaudit.report.plots.colours import COLOURS, COMPUTING


def build_timeline_plot(timeline: ActivityTimeline | None, has_gpu: bool) -> dict[str, Any] | None:
    if timeline is None:
        return None
    names = (*ACTIVITIES, COMPUTING)
    indices = [
        index for index, name in enumerate(names) if name == COMPUTING or timeline.mean_fractions[:, index].any()
    ]
    script_data = {
        "bands": timeline.rank_bin_labels,
        "begin": timeline.begin_s,
        "end": timeline.end_s,
        "activities": [names[index] for index in indices],
        "colours": COLOURS,
        "rows": [_encode_fractions(fractions[:, indices]) for fractions in timeline.fractions],
        "overall": _encode_fractions(timeline.mean_fractions[:, indices]),
        "critical": timeline.critical_bins,
        "streamActivities": STREAM_ACTIVITIES,
        "streams": [
            {
                "band": rank_bin,
                "rank": row.track.rank,
                "label": row.track.name,
                "row": _encode_fractions(row.busy_fractions),
                "launches": row.launches_s.round(7).tolist(),
            }
            for rank_bin, row in timeline.streams
        ],
        "allStreams": timeline.stream_count,
    }
    return {"script_data": script_data, "has_gpu": has_gpu}


def _encode_fractions(fractions: FloatArray) -> str:
    """One byte for each value, in Base64."""
    return base64.b64encode((fractions * 255).round().astype(np.uint8).tobytes()).decode()
