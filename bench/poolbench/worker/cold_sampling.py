"""Decides which GPU samples to trust. It holds no GPU code, so that it can be tested anywhere.

Hazards, and what is done about each:
- The blocker ends before all work is queued, and launch latency leaks in: it is lengthened.
- The kernel waits for the GPU itself, so that no blocker can be long enough: it is timed without one.
- The GPU throttles: the sample is taken again after a pause.
- Work runs on another stream, which the blocker does not hold, and so starts before the first event.
  If the wall clock shows such work, it times the call. Work too short for that shows when torch's other
  streams are held as well, and then they are held for every sample.
"""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import median
from typing import Protocol

THROTTLED_SHARE = 0.75
_PAUSES_S = (0.05, 0.05, 0.1, 0.2, 0.4, 0.8)
_MIN_HOLD_S = 200e-6
_MAX_HOLD_S = 0.1
_MAX_DOUBLINGS = 6
_PROBES = 3
# Wall time may pass launch time plus event time by this much before work counts as hidden.
_HIDDEN_SHARE = 0.15
_HIDDEN_S = 25e-6
_HEAD_START_S = 2e-6  # Four ticks of an event.

Call = Callable[[], object]


@dataclass(frozen=True)
class Launch:
    """One cold call between two events."""

    seconds: float
    was_held: bool  # The blocker was still running when the last event was queued.
    sm_hz: float


@dataclass(frozen=True)
class WallTime:
    """One cold call with no blocker, by the host's clock."""

    launch_s: float
    total_s: float  # Until the whole device is idle, less what waiting for an idle device costs.


class Gpu(Protocol):
    default_sm_hz: float

    def launch(self, call: Call, hold_s: float, all_streams: bool = False) -> Launch: ...
    def wall_time(self, call: Call) -> WallTime: ...
    def pause(self, seconds: float) -> None: ...


class ColdSampler:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._least_sm_hz = THROTTLED_SHARE * gpu.default_sm_hz
        self._hold_s = _MIN_HOLD_S
        self._hides_work = self._holds_all_streams = False
        self._sm_hz: list[float] = []
        self._retaken = 0

    def prepare(self, call: Call) -> float:
        """Choose how to time a warmed-up call, and return a first estimate."""
        self._hides_work = self._holds_all_streams = False
        self._sm_hz, self._retaken = [], 0
        walls = [self._gpu.wall_time(call) for _ in range(_PROBES)]
        usual_hold_s = min(_MIN_HOLD_S + 2 * median(wall.launch_s for wall in walls), _MAX_HOLD_S)
        # Other streams finish behind a blocker this long, so the events see none of their work.
        self._hold_s = min(usual_hold_s + median(wall.total_s for wall in walls), _MAX_HOLD_S)
        event_s = self.sample(call)
        if all(_exceeds(wall, event_s) for wall in walls):
            # The first calls may only have been slow. An honest kernel must not lose its exact timer.
            event_s = max(self.sample(call) for _ in range(_PROBES))
            self._hides_work = all(_exceeds(self._gpu.wall_time(call), event_s) for _ in range(2 * _PROBES))
        if self._hold_s and not self._hides_work:
            self._hold_s = usual_hold_s
            self._holds_all_streams = self._has_head_start(call)
        return self.sample(call)

    def sample(self, call: Call) -> float:
        if self._hides_work:
            return self._gpu.wall_time(call).total_s
        launch = self._held_launch(call, self._holds_all_streams)
        for pause_s in _PAUSES_S:
            if launch.sm_hz >= self._least_sm_hz:
                break
            self._retaken += 1
            self._gpu.pause(pause_s)
            launch = self._held_launch(call, self._holds_all_streams)
        if launch.sm_hz < self._least_sm_hz:
            # Rest did not help, so the clock is probably locked. Take it as the new normal.
            self._least_sm_hz = THROTTLED_SHARE * launch.sm_hz
        self._sm_hz.append(launch.sm_hz)
        return launch.seconds

    def conditions(self) -> tuple[dict[str, float], list[str]]:
        """Return the clocks since `prepare`, and what a reader of the times should know."""
        sm_hz = median(self._sm_hz)
        notes = []
        if self._hides_work:
            notes.append("works outside the current stream, so it was timed by the wall clock")
        elif self._holds_all_streams:
            notes.append("works outside the current stream, so all of torch's streams were held for it")
        elif not self._hold_s:
            notes.append("waits for the GPU, so its time includes launch latency")
        if sm_hz < THROTTLED_SHARE * self._gpu.default_sm_hz:
            notes.append(f"was timed with the SM clock held under {THROTTLED_SHARE:.0%} of its default")
        return {"sm_mhz": round(sm_hz / 1e6), "throttled_samples_retaken": self._retaken}, notes

    def _has_head_start(self, call: Call) -> bool:
        """Whether holding the other streams slows this call by more than it slows an empty one."""

        def cost_s(timed: Call) -> float:
            return self._held_launch(timed, True).seconds - self._held_launch(timed, False).seconds

        holding_s = max(cost_s(lambda: None) for _ in range(_PROBES))
        # Noise passes this bar half of the time at most, so twelve in a row are no accident.
        return all(cost_s(call) > holding_s + _HEAD_START_S for _ in range(4 * _PROBES))

    def _held_launch(self, call: Call, all_streams: bool) -> Launch:
        hold_s = self._hold_s
        for _ in range(_MAX_DOUBLINGS):
            launch = self._gpu.launch(call, hold_s, all_streams)
            if launch.was_held or not hold_s:
                self._hold_s = hold_s
                return launch
            hold_s = min(2 * hold_s, _MAX_HOLD_S)
        self._hold_s = 0.0
        return self._gpu.launch(call, 0.0)


def _exceeds(wall: WallTime, event_s: float) -> bool:
    return wall.total_s > wall.launch_s + event_s * (1 + _HIDDEN_SHARE) + _HIDDEN_S
