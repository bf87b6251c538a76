"""Tracing options, and the environment variables that pass them to the probe."""

from dataclasses import dataclass

DEFAULT_BUDGET_BYTES = 128_000_000
MIN_BUDGET_BYTES = 250_000


@dataclass(frozen=True)
class TraceOptions:
    budget_bytes: int = DEFAULT_BUDGET_BYTES
    keeps_end: bool = False
    from_s: float | None = None
    until_s: float | None = None
    region: str | None = None
    counters: bool = False

    def build_environment(self) -> dict[str, str]:
        """probe/trace/storage.c reads these."""
        settings = {
            "BYTES": self.budget_bytes,
            "KEEP_END": int(self.keeps_end),
            "FROM_MS": round(1000 * (self.from_s or 0)),
            "UNTIL_MS": round(1000 * (self.until_s or 0)),
            "REGION": self.region,
            "COUNTERS": int(self.counters),
        }
        return {f"HPCAUDIT_TRACE_{name}": str(value) for name, value in settings.items() if value}
