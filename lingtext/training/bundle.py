"""Runs the compiled steps of one network, or of several networks of one shape as one program under `vmap`."""

import time
from collections.abc import Callable, Hashable, Iterator, Sequence

import jax
import numpy as np

from lingtext.core.blocks import Batch
from lingtext.core.memory import release
from lingtext.core.progress import progress
from lingtext.extraction.feeds import FEEDS, Rows, can_scan, direct, resident, side_by_side
from lingtext.models.compilation_cache import compilation_cache
from lingtext.models.devices import explaining_exhaustion
from lingtext.training.in_flight import InFlightLimit
from lingtext.training.learner import Learner
from lingtext.training.steps import TrainState


def shape_of(learner: Learner) -> Hashable | None:
    """Returns a key that is equal for learners that can share a bundle, or None for one that must train alone."""
    if not (learner.dev_schedule and can_scan(learner.dev_schedule) and can_scan(learner.schedule)):
        return None
    leaves, nesting = jax.tree.flatten((learner.starting_weights, learner.objective))
    sizes = learner.schedule.steps_per_epoch, learner.schedule.batch_size
    return learner.steps.identity, nesting, tuple(map(np.shape, leaves)), sizes


class Bundle:
    """The training state of one or more learners, on the devices.

    A lone learner may use any feed and any devices. Several must have the same `shape_of`, the same data and one
    device. They use the resident feed, and every array of their state has a first axis for the learners.
    """

    def __init__(self, learners: Sequence[Learner], states: Sequence[TrainState] = ()) -> None:
        """Takes over the memory of the learners' `states`. The default is a copy of each one's initial state."""
        first, states = learners[0], states or [jax.tree.map(np.array, each.initial_state()) for each in learners]
        self.learners, self.is_alone, self._first, devices = learners, len(learners) == 1, first, first.devices
        self.state = devices.put(states[0] if self.is_alone else jax.tree.map(lambda *each: np.stack(each), *states))

        train, predict = first.steps.train, first.steps.predict
        if not self.is_alone:
            train, predict = jax.vmap(train, (0, 0, None)), jax.vmap(predict, (0, None, None), (None, 0))
        self.train = devices.compile(train, (first.steps.identity, self.is_alone), rows_axis=1, donate=True)
        self.predict = devices.compile(predict, (first.steps.structure, self.is_alone), rows_axis=1)

        is_resident = first.train.feed == "resident" or not self.is_alone
        advice = explaining_exhaustion("Set train.feed to direct and sweep.bundle to 1, which keep no data there.")
        with first.clock("start_feed"), advice:
            self._feed = FEEDS[first.train.feed](first.schedule) if self.is_alone else None
            self._dev_feed = first.dev_schedule and (resident if is_resident else direct)(first.dev_schedule)
            kept = first.splits.keys() & {"train", "dev"} if is_resident else ()
            self._resident = {name: devices.put(first.splits[name]) for name in kept}

    def state_of(self, number: int) -> TrainState:
        return self.state if self.is_alone else _member(self.state, number)

    @compilation_cache()
    def train_epoch(
        self, epochs: Sequence[int], calls: int = 0, after_call: Callable[[int], None] = lambda calls: None
    ) -> None:
        """Trains each learner for the epoch with its number in `epochs`.

        Nothing is read back from the devices, so Python can prepare the next batches while they work.

        Args:
            epochs: Counted from 0.
            calls: How many of the epoch's calls were made before training was stopped.
            after_call: Is given the number of calls so far, each time that more have been dispatched.
        """
        first, in_flight = self._first, InFlightLimit()
        bar = progress(f"Epoch {epochs[0] + 1}", total=first.schedule.calls_per_epoch, initial=calls, unit="call")
        with first.clock("train"), bar:
            if not calls:
                self.state["loss"] = first.devices.put(np.zeros(self.state["loss"].shape, np.float32))
            asked = time.perf_counter()
            for done, batches in self._batches(epochs, calls):
                if self.state["step"].is_ready():
                    first.seconds_for_input += time.perf_counter() - asked
                in_flight.make_room(self.state, batches)
                self.state = self.train(self.state, batches, self._resident.get("train"))
                # A scan is long, and a stop signal should not have to wait for two.
                if isinstance(batches, Rows) and done > calls + 1:
                    jax.block_until_ready(self.state)
                bar.update(done - calls)
                after_call(calls := done)
                asked = time.perf_counter()
            release(first.schedule.features)
            jax.block_until_ready(self.state)

    def _batches(self, epochs: Sequence[int], calls: int) -> Iterator[tuple[int, Batch | Rows]]:
        if self._feed:
            return self._feed(epochs[0], calls)
        rows = side_by_side([learner.schedule for learner in self.learners], epochs)
        return iter([(self._first.schedule.calls_per_epoch, rows)])

    @compilation_cache()
    def dev_outputs(self) -> Sequence[np.ndarray | None]:
        """Returns each learner's raw outputs on dev, float32 [texts, outputs], or None if there is no dev set."""
        if not self._dev_feed:
            return [None] * len(self.learners)
        with self._first.clock("evaluate"):
            weights, dev = self.state["weights"], self._resident.get("dev")
            pending = [self.predict(weights, batches, dev) for _, batches in self._dev_feed(0, 0)]
            # One spare row at the end takes the outputs of the padding, whose row number is -1.
            shape = len(self.learners), len(self._first.splits["dev"].labels) + 1, pending[0][1].shape[-1]
            outputs = np.empty(shape, np.float32)
            for rows, values in jax.tree.map(np.asarray, pending):
                outputs[:, rows] = values
            return list(outputs[:, :-1])


@jax.jit
def _member(state: TrainState, number: int) -> TrainState:
    return jax.tree.map(lambda array: array[number], state)
