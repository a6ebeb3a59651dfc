"""The inputs that a run computed, their cost, and the devices and precisions of their outputs."""

import threading
import time
from collections import Counter
from dataclasses import dataclass, field, replace

_charge_lock = threading.Lock()
_charged_cpu_seconds = 0.0


def charge_cpu_seconds(seconds: float) -> None:
    """Add `seconds` to the cost of the batch in progress, for work that another process or an earlier run did."""
    global _charged_cpu_seconds
    with _charge_lock:
        _charged_cpu_seconds += seconds


def read_cpu_clock() -> float:
    """Return the CPU seconds of all threads of this process, plus those passed to `charge_cpu_seconds`."""
    return time.process_time() + _charged_cpu_seconds


@dataclass(frozen=True)
class Usage:
    """An immutable total. Each `BatchCache` has one, and their sum is that of the runtime."""

    computed_counts: Counter[str] = field(default_factory=Counter)  # distinct inputs that no cache held, by label
    cpu_seconds: float = 0.0  # the cost of the outputs that the engine requested, whether cached or not
    reused_cpu_seconds: float = 0.0  # the original cost of all entries that were read from disk
    device_seconds: float = 0.0  # like `cpu_seconds`, for the time that model calls occupied an accelerator
    reused_device_seconds: float = 0.0
    devices: frozenset[str] = frozenset()
    precisions: frozenset[str] = frozenset()
    tokens: Counter[str] = field(default_factory=Counter)  # like `cpu_seconds`, for a server's tokens, by kind

    @property
    def device(self) -> str | None:
        """The devices of all outputs, cached or not, joined by a plus sign."""
        return "+".join(sorted(self.devices)) or None

    @property
    def precision(self) -> str:
        """The lowest precision of any output, cached or not."""
        return min(self.precisions, default="fp32")

    @classmethod
    def from_origins(cls, origins: set[tuple[str | None, str]]) -> Usage:
        """Create a total that holds only the (device, precision) pairs of `origins`."""
        devices = frozenset(name for device, _ in origins if device for name in device.split("+"))
        return cls(devices=devices, precisions=frozenset(precision for _, precision in origins))

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.computed_counts + other.computed_counts,
            self.cpu_seconds + other.cpu_seconds,
            self.reused_cpu_seconds + other.reused_cpu_seconds,
            self.device_seconds + other.device_seconds,
            self.reused_device_seconds + other.reused_device_seconds,
            self.devices | other.devices,
            self.precisions | other.precisions,
            self.tokens + other.tokens,
        )

    def __sub__(self, earlier: Usage) -> Usage:
        """Subtract the counts and costs of `earlier`. Devices and precisions stay, since its outputs may be reused."""
        return replace(
            self,
            computed_counts=self.computed_counts - earlier.computed_counts,
            cpu_seconds=self.cpu_seconds - earlier.cpu_seconds,
            reused_cpu_seconds=self.reused_cpu_seconds - earlier.reused_cpu_seconds,
            device_seconds=self.device_seconds - earlier.device_seconds,
            reused_device_seconds=self.reused_device_seconds - earlier.reused_device_seconds,
            tokens=self.tokens - earlier.tokens,
        )
