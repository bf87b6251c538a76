"""Interleaves the variants of one case in rounds, each in a new random order, so that drift affects all equally."""

import random
import time
from collections.abc import Callable, Iterator, Sequence
from statistics import median

from hpcaudit.bench.samples import CaseSamples
from hpcaudit.bench.stopping import StoppingRule
from hpcaudit.execution.events import CaseEnd, JournalEvent, RoundEnd, RunFailure, RunTiming
from hpcaudit.execution.output_parsing import OutputCheck, do_outputs_match

# A fast variant runs several times in a round, for up to this fraction of the slowest variant's time. Otherwise its
# higher relative noise would force more runs of the slow one.
_FAST_VARIANT_TIME_FRACTION = 0.25
_MAX_REPEATS_PER_ROUND = 50


def alternate(
    run: Callable[[int], RunTiming | RunFailure],
    samples: CaseSamples,
    rule: StoppingRule,
    output_check: OutputCheck | None = None,
    clock: Callable[[], float] = time.monotonic,
    seed: int | None = None,
) -> Iterator[JournalEvent]:
    """Calls `run(variant_index)` until `rule` gives a stop reason. Yields each event after adding it to `samples`."""
    generator = random.Random(seed)

    def generate_events() -> Iterator[JournalEvent]:
        schedule = samples.working_variants
        while (reason := rule.get_stop_reason(samples)) is None:
            # Reschedule after rounds 1, 2, 4, 8...: often during warm-up, and at negligible cost later.
            if len(samples.rounds).bit_count() == 1 and not rule.has_fixed_runs:
                schedule = _schedule_round(samples)
            generator.shuffle(schedule)
            start_s = clock()
            yield from (run(variant) for variant in schedule if variant not in samples.failures)
            if output_check is not None:
                yield from _find_wrong_outputs(samples, output_check)
            yield RoundEnd(clock() - start_s)
        yield CaseEnd(reason)

    for event in generate_events():
        samples.apply_event(event)
        yield event


def _schedule_round(samples: CaseSamples) -> list[int]:
    medians_s = {variant: median(samples.get_series(variant).tolist()) for variant in samples.working_variants}
    time_slice_s = _FAST_VARIANT_TIME_FRACTION * max(medians_s.values())
    return [
        variant
        for variant, median_s in medians_s.items()
        for _ in range(max(1, min(_MAX_REPEATS_PER_ROUND, int(time_slice_s / median_s))))
    ]


def _find_wrong_outputs(samples: CaseSamples, check: OutputCheck) -> Iterator[RunFailure]:
    """The expected output is that of the first variant that succeeded in the first round."""
    first_round: Sequence[RunTiming] = samples.rounds[0] if samples.rounds else samples.open_round
    if not first_round:
        return
    expected = min(first_round, key=lambda run: run.variant).checked_values or []
    for run in samples.open_round:
        actual = run.checked_values or []
        if run.variant not in samples.failures and not do_outputs_match(actual, expected, check.tolerance):
            reason = f"it printed {' '.join(actual)[:80]}, but the baseline printed {' '.join(expected)[:80]}"
            yield RunFailure(run.variant, "wrong_answer", reason)
