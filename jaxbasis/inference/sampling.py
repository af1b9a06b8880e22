"""Warm up and run the chains of many posteriors side by side.

The warm-up is written here because NumPyro's and BlackJAX's window adaptation learn a dense metric from draws alone,
which takes several draws for each parameter. Exact Hessians, pooled over the chains, take about a hundred in all.
"""

import math
from collections.abc import Sequence
from itertools import islice
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from jaxbasis.inference import metric as metrics
from jaxbasis.inference.density import Vector
from jaxbasis.inference.execution import Task, run_tasks
from jaxbasis.inference.mean_field import MeanField
from jaxbasis.inference.nuts import MAX_TREE_DEPTH, TARGET_ACCEPTANCE, Chain, Segment, Transition, Tuning, advance_chain

CURVATURE_WINDOWS = (0, 30)  # transitions, after which the metric is set from the chains' Hessians
CORRECTION_WINDOW = 70  # after which it is corrected by the draws
STEP_SIZE_WINDOW = 30
WARM_UP_COUNT = sum(CURVATURE_WINDOWS) + CORRECTION_WINDOW + STEP_SIZE_WINDOW
WARM_UP_DEPTH = 6  # long trajectories are wasted while the metric is still poor
MAX_LEVEL = 6  # halvings of a step while sampling; warm-up has none, so that it tunes the full step
MAX_AUTOCORRELATION = 0.6  # of any parameter at lag 1, beyond which the trajectories are lengthened
ADAPTATION_RATE = 2.0
INITIAL_STEP_SIZE = 0.1
MAX_RUN_LENGTH = 500  # transitions; the size of the buffers
SEGMENT_LENGTH = 25


def draw_key(random: np.random.Generator) -> np.ndarray:
    """A JAX key, made without compiling anything."""
    return random.integers(2**32, size=2, dtype=np.uint32)


class Sampler:
    """The chains of one posterior. Each starts at its own draw of the mean-field fit, and is never moved or dropped."""

    def __init__(
        self,
        transition: Transition,
        inputs: Any,
        start: MeanField,
        is_free: Vector,
        max_trajectory_length: float,
        chain_count: int,
        random: np.random.Generator,
    ) -> None:
        self.transition, self.inputs, self.random, self.scale = transition, inputs, random, start.sd * is_free
        size = len(start.mean)
        self.is_dense = size <= metrics.MAX_DENSE_SIZE
        metric = np.diag(self.scale) if self.is_dense else self.scale
        self.tuning = Tuning(metric, is_free, WARM_UP_DEPTH, max_trajectory_length, 0, ADAPTATION_RATE)
        self.step_size, hessian = INITIAL_STEP_SIZE, np.zeros((size if self.is_dense else 1, size))
        self.chains = [
            Chain(position, np.zeros(()), np.zeros(size), None, hessian, None, None, None)  # type: ignore[arg-type]
            for position in start.mean + start.sd * random.standard_normal((chain_count, size))
        ]

    def collect(self, buffer: str, start: int, stop: int) -> Any:
        """Some rows of one of the buffers, shaped (chain, draw, ...)."""
        buffers = [getattr(chain, buffer) for chain in self.chains]
        return jax.tree.map(lambda *rows: np.stack(rows)[:, start:stop], *buffers)

    def build_tasks(self, count: int, with_hessian: bool) -> list[Task]:
        starts = range(0, count, SEGMENT_LENGTH)
        segments = [Segment(start, min(start + SEGMENT_LENGTH, count)) for start in starts]
        if with_hessian:
            segments.append(Segment(count, count, len(self.chains[0].hessian)))
        tuning = self.tuning._replace(metric=self.tuning.metric.astype(np.float32))  # half the memory traffic
        states = [chain._replace(step_size=np.array(self.step_size)) for chain in self.chains]
        return [
            Task(self.transition, (self.inputs, tuning, draw_key(self.random)), state, tuple(segments))
            for state in (state.allocate_buffers(MAX_RUN_LENGTH) for state in states)
        ]

    def pool_step_size(self, count: int) -> None:
        if count:
            self.step_size = math.exp(np.log(self.collect("statistics", count // 2, count).step_size).mean())

    def correct_metric(self, start: int, stop: int) -> None:
        visited = (
            np.concatenate(self.collect(buffer, start, stop), dtype=float)
            for buffer in ("positions", "white_gradients")
        )
        self.tuning = self.tuning._replace(metric=metrics.update_metric(self.tuning.metric, *visited))

    def retune(self, count: int) -> None:
        """Learn from the last run of `count` draws, which saw far more of the posterior than the warm-up did.

        The tuning is constant within a run, so each run leaves the posterior invariant.
        """
        self.correct_metric(0, count)
        rejection = 1 - self.collect("statistics", 0, count).acceptance_rate.mean()
        self.step_size *= np.clip(np.sqrt((1 - TARGET_ACCEPTANCE) / max(rejection, 1e-3)), 0.7, 1.4)
        positions = self.collect("positions", 0, count)[..., self.scale > 0]
        jumps = (np.diff(positions, axis=1) ** 2).mean((0, 1))
        if (jumps < 2 * (1 - MAX_AUTOCORRELATION) * positions.var((0, 1))).any():
            self.tuning = self.tuning._replace(max_trajectory_length=2 * self.tuning.max_trajectory_length)


def warm_up(samplers: Sequence[Sampler], progress: tqdm) -> None:
    for count in CURVATURE_WINDOWS:
        run_chains(samplers, [count] * len(samplers), progress, with_hessian=True)
        for sampler in samplers:
            sampler.pool_step_size(count)
            if sampler.is_dense:
                hessian = np.mean([chain.hessian for chain in sampler.chains], axis=0, dtype=float)
                sampler.tuning = sampler.tuning._replace(metric=metrics.invert_hessian(hessian, sampler.scale))

    run_chains(samplers, [CORRECTION_WINDOW] * len(samplers), progress)
    for sampler in samplers:
        sampler.pool_step_size(CORRECTION_WINDOW)
        sampler.correct_metric(CORRECTION_WINDOW // 4, CORRECTION_WINDOW)

    run_chains(samplers, [STEP_SIZE_WINDOW] * len(samplers), progress)
    for sampler in samplers:
        sampler.pool_step_size(STEP_SIZE_WINDOW)
        sampler.tuning = sampler.tuning._replace(max_depth=MAX_TREE_DEPTH, max_level=MAX_LEVEL, adaptation_rate=0.0)


def run_chains(
    samplers: Sequence[Sampler], counts: Sequence[int], progress: tqdm, batch_size: int = 0, with_hessian: bool = False
) -> None:
    """Advance each sampler's chains by its count of transitions, which their buffers then hold."""
    tasks = [
        task
        for sampler, count in zip(samplers, counts, strict=True)
        for task in sampler.build_tasks(count, with_hessian)
    ]
    chains = iter(
        run_tasks(advance_chain, tasks, batch_size, lambda done, size: progress.update((done.stop - done.start) * size))
    )
    for sampler in samplers:
        sampler.chains = list(islice(chains, len(sampler.chains)))
