"""Times trials in interleaved rounds, and accepts a time only with the right outcome."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from levee_lab.bench.feeder import Feeder
from levee_lab.bench.frames import ACK, SYN, Bytes, Parsed
from levee_lab.bench.kernel import Verdict
from levee_lab.bench.results import WrongOutcomeError

FRAMES_A_ROUND = 100_000

Counters = Callable[[], Mapping[str, int]]


@dataclass(frozen=True)
class Expected:
    """`leeway` is the share of frames that the subject may by design treat otherwise."""

    outcome: str
    verdict: Verdict
    output: Callable[[Parsed, Parsed], bool] | None = None  # given the frames in and out
    leeway: float = 0.0


@dataclass(frozen=True)
class Trial:
    name: str
    feeder: Feeder
    expected: Expected
    counters: Counters | None  # the subject's packet counts by outcome, if it keeps any
    frames_a_round: int = FRAMES_A_ROUND


class Audit:
    """A context in which trials run. On leaving it, the counters must account for every frame."""

    def __init__(self, trials: Sequence[Trial]) -> None:
        self._trials = trials
        self._frames: Counter[Trial] = Counter()
        self._samples: Counter[Trial] = Counter()
        self._faults: dict[Trial, list[str]] = {trial: [] for trial in trials}

    def __enter__(self) -> "Audit":
        readers = {trial.counters for trial in self._trials if trial.counters}
        self._before = {read: Counter(read()) for read in readers}
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if error is None:
            self._check_samples()
            for read, before in self._before.items():
                trials = [trial for trial in self._trials if trial.counters == read]
                self._check_counts(trials, Counter(read()) - before)

    def run(self, trial: Trial, count: int) -> int:
        """The thread's CPU time in nanoseconds, the feeder's share included."""
        run = trial.feeder.run(count)
        self._frames[trial] += count
        self._samples[trial] += 1
        if run.verdict is not trial.expected.verdict:
            self._faults[trial].append(f"{run.verdict.name}, not {trial.expected.verdict.name}")
        elif not fits(trial.expected, trial.feeder.last_frame, _as_row(run.output)):
            self._faults[trial].append(f"a wrong frame, {run.output.hex()}")
        return run.cpu_ns

    def _check_samples(self) -> None:
        for trial, faults in self._faults.items():
            if len(faults) > math.ceil(trial.expected.leeway * self._samples[trial]):
                raise WrongOutcomeError(f"{trial.name}: got {faults[0]}")

    def _check_counts(self, trials: Sequence[Trial], counted: Counter[str]) -> None:
        for outcome in {trial.expected.outcome for trial in trials}:
            alike = [trial for trial in trials if trial.expected.outcome == outcome]
            fed = sum(self._frames[trial] for trial in alike)
            spared = sum(self._frames[trial] * trial.expected.leeway for trial in alike)
            if not fed - spared <= counted[outcome] <= fed:
                raise WrongOutcomeError(
                    f"{alike[0].name}: {fed} frames should count as {outcome}, "
                    f"but the counters say {dict(counted)}"
                )


def costs(trials: Sequence[Trial], rounds: int) -> list[list[float]]:
    """For each trial, the nanoseconds that a frame took in each round, less the feeder's."""
    samples: list[list[float]] = [[] for _ in trials]
    with Audit(trials) as audit:
        for trial in trials:
            audit.run(trial, trial.frames_a_round)
        for _ in range(rounds):
            for trial, spent in zip(trials, samples, strict=True):
                count = trial.frames_a_round
                feeding = trial.feeder.run_empty(count).cpu_ns
                spent.append((audit.run(trial, count) - feeding) / count)
    return samples


def fits(expected: Expected, sent: Bytes, got: Bytes) -> bool:
    return expected.output is None or expected.output(Parsed(sent), Parsed(got))


def _as_row(frame: bytes) -> Bytes:
    return np.frombuffer(frame, np.uint8)[None]


def turned_back(sent: Parsed, got: Parsed) -> bool:
    """An intact SYN-ACK to the sender, under the same tags."""
    link = np.hstack([sent.link[:, 6:12], sent.link[:, :6], sent.link[:, 12:]])
    return (
        np.array_equal(got.link, link)
        and np.array_equal(got.source, sent.destination)
        and np.array_equal(got.destination, sent.source)
        and bool((got.flags == SYN | ACK).all())
        and got.checksums_hold()
    )


def _answers(sent: Parsed, got: Parsed) -> bool:
    return turned_back(sent, got) and np.array_equal(got.ack, sent.seq + 1)


ANSWERED = Expected("challenged", Verdict.TX, _answers)
