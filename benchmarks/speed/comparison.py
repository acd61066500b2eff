"""Finds PyTorch's fastest configuration for each case, then times it and JAX alternately."""

import itertools
import statistics
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from operator import attrgetter
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from benchmarks.speed.cases import SCORED_ROW_COUNT, Case
from benchmarks.speed.jax_runner import JaxRunner
from benchmarks.speed.machine import Machine
from benchmarks.speed.torch_runner import TorchRunner
from benchmarks.speed.workers import Timing, WorkerGroup

Variant = Literal["jax", "eager", "compiled"]

# JAX's work is a multiple of these. On a CPU the engine splits runs into quarters, and with fewer
# steps than that, devices would idle as they do not in a real fit.
_JAX_UNIT_MULTIPLES = {"train": 4, "score": 512, "row": 1}
# With patches, moving the states between rounds is a fixed cost that would dominate a few steps.
_MIN_PATCH_TRAINING_ROWS = 2048


class TimingConfig(NamedTuple):
    """How each case is timed."""

    seconds: float
    """Target duration of one timed run."""
    n_rounds: int
    use_compile: bool
    """Whether PyTorch is also tried with `torch.compile`."""
    n_jobs: int
    """Number of cases that compile concurrently. Timed runs never overlap with other work."""


class _Candidate(NamedTuple):
    """A worker group that has compiled, and whose runs must be a multiple of `unit_multiple`."""

    group: WorkerGroup
    unit_multiple: int
    variant: Variant
    cold_run: Timing


class _Trial(NamedTuple):
    """A candidate, and the amount of work that fills one timed run."""

    candidate: _Candidate
    n_units: int
    seconds_per_unit: float
    compile_s: float

    def measure_seconds_per_unit(self) -> float:
        return self.candidate.group.time_run(self.n_units).work_s / self.n_units


def benchmark_cases(
    cases: Sequence[Case], machine: Machine, config: TimingConfig
) -> Iterator[dict[str, Any]]:
    """Yield the measurements of each of `cases`, in order.

    Raises:
        AssertionError: If a configuration's output differs from JAX's for the same weights.
    """
    for batch in itertools.batched(cases, config.n_jobs):
        with ExitStack() as stack, ThreadPoolExecutor(len(batch)) as pool:
            start = partial(_start_candidates, machine=machine, config=config, stack=stack)
            for case, candidates in zip(batch, list(pool.map(start, batch)), strict=True):
                yield _compare_candidates(case, candidates, machine, config)
                for candidate in candidates:
                    candidate.group.close()


def _start_candidates(
    case: Case, machine: Machine, config: TimingConfig, stack: ExitStack
) -> list[_Candidate]:
    """Start and compile JAX, which is first in the result, and every other configuration."""
    groups: list[tuple[WorkerGroup, int, Variant]] = []

    def start_group(variant: Variant, name: str, factories: list, unit_multiple: int) -> None:
        groups.append(
            (stack.enter_context(closing(WorkerGroup(name, factories))), unit_multiple, variant)
        )

    jax_multiple = _JAX_UNIT_MULTIPLES[case.task]
    if case.has_patches and case.n_seeds > 1:
        jax_multiple = max(jax_multiple, _MIN_PATCH_TRAINING_ROWS // case.batch_size)
    jax_factory = partial(JaxRunner, case, machine.n_cores)
    start_group("jax", "JAX", [jax_factory], jax_multiple)
    [inputs] = groups[0][0].call(attrgetter("inputs"))
    for is_compiled in (False, True)[: 1 + config.use_compile]:
        for layout, worker_settings in _list_torch_layouts(case, machine):
            factories = [
                partial(
                    TorchRunner, case, inputs, machine.device, is_compiled=is_compiled, **kwargs
                )
                for kwargs in worker_settings
            ]
            variant: Variant = "compiled" if is_compiled else "eager"
            block_size = worker_settings[0].get("block_size", 1)
            start_group(variant, f"{variant}, {layout}", factories, block_size)

    with ThreadPoolExecutor(len(groups) if config.n_jobs > 1 else 1) as pool:
        cold_runs = pool.map(lambda entry: entry[0].time_run(entry[1]), groups)
        candidates = [_Candidate(*entry, run) for entry, run in zip(groups, cold_runs, strict=True)]
    for candidate in candidates[1:]:
        _check_outputs_match(case, candidates[0], candidate, machine)
    return candidates


def _list_torch_layouts(case: Case, machine: Machine) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    """Yield the name of each way to distribute PyTorch's work, and its workers' arguments."""
    n_cores, on_gpu = machine.n_cores, machine.device == "cuda"
    is_multicore = not on_gpu and n_cores > 1
    name = "CUDA graphs" if on_gpu else "threads"
    if case.task == "train":
        yield name, [{"n_threads": n_cores, "seeds": range(case.n_seeds)}]
        if is_multicore:
            n_workers = min(n_cores, case.n_seeds)
            seeds = [range(worker, case.n_seeds, n_workers) for worker in range(n_workers)]
            yield "processes", [{"n_threads": 1, "seeds": subset} for subset in seeds]
    elif case.task == "score":
        for n_tokens in (65_536,) if on_gpu else (2048, 8192):
            block_size = max(1, n_tokens // case.n_tokens)
            yield f"{block_size} rows", [{"n_threads": n_cores, "block_size": block_size}]
    else:
        yield name, [{"n_threads": n_cores}]
        if is_multicore:
            yield "one thread", [{"n_threads": 1}]


def _check_outputs_match(
    case: Case, expected: _Candidate, actual: _Candidate, machine: Machine
) -> None:
    """Compare by the median error, since rounding can change a row's mask or neighbors."""
    outputs = expected.cold_run.output, actual.cold_run.output
    count = min(map(len, outputs))
    error = np.median(np.abs(outputs[0][:count] / outputs[1][:count] - 1))
    if not error < (1e-5 if machine.device == "cpu" else 1e-2):
        raise AssertionError(
            f"{actual.group.name!r} differs from JAX by a relative {error:.1e} in {case}"
        )


def _run_trial(candidate: _Candidate, target_s: float) -> _Trial:
    """Increase the amount of work until one run lasts about `target_s`."""
    group, multiple, _, cold_run = candidate
    warm_run = group.time_run(multiple)
    n_units, seconds = multiple, warm_run.work_s
    max_units = SCORED_ROW_COUNT // multiple * multiple
    while seconds < target_s / 2 and n_units < max_units:
        n_units = min(max_units, multiple * int(n_units * min(target_s / seconds, 30) / multiple))
        seconds = group.time_run(n_units).work_s
    compile_s = max(0.0, cold_run.total_s - warm_run.total_s)
    return _Trial(candidate, n_units, seconds / n_units, compile_s)


def _compare_candidates(
    case: Case, candidates: list[_Candidate], machine: Machine, config: TimingConfig
) -> dict[str, Any]:
    trials = [_run_trial(candidate, config.seconds) for candidate in candidates]
    [jax_trial], eager, compiled = (
        [trial for trial in trials if trial.candidate.variant == variant]
        for variant in get_args(Variant)
    )
    torch_trial = min(eager + compiled, key=attrgetter("seconds_per_unit"))
    rounds = [
        [trial.measure_seconds_per_unit() for trial in (jax_trial, torch_trial)]
        for _ in range(config.n_rounds)
    ]
    jax_s, torch_s = map(statistics.median, zip(*rounds, strict=True))
    ratios = [torch_round / jax_round for jax_round, torch_round in rounds]
    peak_s = case.count_flops_per_unit() / machine.peak_flops
    return {
        "jax_s": jax_s,
        "torch_s": torch_s,
        "ratio": statistics.median(ratios),
        "min_ratio": min(ratios),
        "max_ratio": max(ratios),
        "torch_best": torch_trial.candidate.group.name,
        "eager_ratio": min(trial.seconds_per_unit for trial in eager) / jax_s,
        "compiled_ratio": min((trial.seconds_per_unit for trial in compiled), default=np.nan)
        / jax_s,
        "jax_compile_s": jax_trial.compile_s,
        "torch_compile_s": min((trial.compile_s for trial in compiled), default=np.nan),
        "jax_mb": jax_trial.candidate.group.get_peak_bytes() / 1e6,
        "torch_mb": torch_trial.candidate.group.get_peak_bytes() / 1e6,
        "jax_peak_fraction": peak_s / jax_s,
        "torch_peak_fraction": peak_s / torch_s,
        "jax_units": jax_trial.n_units,
        "torch_units": torch_trial.n_units,
    }
