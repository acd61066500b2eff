"""Runs a case with PyTorch, on data that is already on the device.

On a GPU, each seed's whole training step is a CUDA graph, and the graphs replay on one stream per
seed. Scoring replays graphs on five streams in the same way.
"""

import functools
import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks.speed.cases import Case
from benchmarks.speed.jax_runner import SharedInputs
from benchmarks.speed.torch_models import (
    TORCH_MODELS,
    build_memory,
    build_optimizer,
    run_training_step,
)

_SCORING_STREAM_COUNT = 5
_WARMUP_CALL_COUNT = 2


class StreamCall:
    """A function of one tensor: on a GPU a CUDA graph on its own stream, on a CPU a direct call.

    Args:
        function: The function. On a GPU, warm-up calls repeat its side effects.
        example: An argument of the shape that every call has.
    """

    def __init__(self, function: Callable[[Tensor], Tensor], example: Tensor) -> None:
        self._function = function
        self._stream = torch.cuda.Stream() if example.is_cuda else None
        if self._stream is None:
            return
        self._input, self._graph = example.clone(), torch.cuda.CUDAGraph()
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            for _ in range(_WARMUP_CALL_COUNT):
                function(self._input)
        # Graphs that were captured on the same stream would share a cuBLAS workspace.
        with torch.cuda.graph(self._graph, stream=self._stream):
            self._output = function(self._input)

    def __call__(self, argument: Tensor, output: Tensor | None = None) -> None:
        """Enqueue `function(argument)`, and a copy of its result to `output` if one is given."""
        if self._stream is None:
            result = self._function(argument)
            if output is not None:
                output.copy_(result)
            return
        with torch.cuda.stream(self._stream):
            self._input.copy_(argument)
            self._graph.replay()
            if output is not None:
                output.copy_(self._output)


class TorchRunner:
    """The PyTorch implementation of a case.

    Args:
        case: The case to run.
        inputs: The initial weights and the other inputs that JAX uses.
        device: "cpu" or "cuda".
        n_threads: Number of intra-op threads.
        is_compiled: Whether the model passes through `torch.compile`.
        seeds: The seeds that this runner trains.
        block_size: Rows per scoring call.
    """

    def __init__(
        self,
        case: Case,
        inputs: SharedInputs,
        device: str,
        n_threads: int,
        is_compiled: bool,
        seeds: Sequence[int] = (0,),
        block_size: int = 1,
    ) -> None:
        torch.set_num_threads(n_threads)
        # JAX also multiplies in TF32 on a GPU.
        torch.set_float32_matmul_precision("high" if device == "cuda" else "highest")
        self.case, self.inputs, self.device = case, inputs, device
        self.seeds, self.block_size = seeds, block_size
        self.compile: Any = torch.compile(dynamic=False) if is_compiled else lambda call: call
        if case.task == "train":
            self.arguments = self._copy_to_device(inputs.batch_indices.astype(np.int64)).unbind()
        else:
            self.arguments = self._copy_to_device(case.sample_scored_rows()).split(block_size)

    def run(self, n_units: int) -> tuple[float, np.ndarray]:
        """Do `n_units` of work; return its seconds, and the first seed's losses or the scores."""
        calls, output = self._calls, torch.empty(n_units, device=self.device)
        self._synchronize()
        start_time = time.perf_counter()
        if self.case.task == "train":
            self._train(calls, output)
        elif self.case.task == "score":
            blocks = zip(itertools.cycle(calls), self.arguments, output.split(self.block_size))
            for call, block, scores in blocks:
                call(block, scores)
        else:
            output = output[:1]
            for _ in range(n_units):
                calls[0](self.arguments[0], output)
                self._synchronize()
        self._synchronize()
        host_output = output.numpy(force=True)
        return time.perf_counter() - start_time, host_output

    def get_peak_device_bytes(self) -> int | None:
        """Return the peak GPU memory, or None on a CPU."""
        return torch.cuda.max_memory_reserved() if self.device == "cuda" else None

    @functools.cached_property
    def _calls(self) -> list[StreamCall]:
        """Built in the first run, whose extra duration is reported as compilation time."""
        if self.case.task == "train":
            return [self._build_training_call(seed) for seed in self.seeds]
        model = self._build_model().eval()
        memory = build_memory(model, self._copy_to_device(self.inputs.stored_rows))
        forward = self.compile(model)
        score_rows = torch.no_grad()(lambda rows: forward(rows, memory))
        is_concurrent = self.device == "cuda" and self.case.task == "score"
        n_streams = _SCORING_STREAM_COUNT if is_concurrent else 1
        return [StreamCall(score_rows, self.arguments[0]) for _ in range(n_streams)]

    def _build_training_call(self, seed: int) -> StreamCall:
        model, rows = (
            self._build_model(),
            self._copy_to_device(self.case.sample_training_rows(seed)),
        )
        optimizer = build_optimizer(model, self.inputs.optimizer)
        compute_loss = self.compile(model.compute_loss)
        call = StreamCall(
            lambda indices: run_training_step(compute_loss, optimizer, rows[indices]),
            self.arguments[0],
        )
        # Undo the warm-up steps in place, since the graph holds the tensors' addresses.
        model.load_state_dict(self._build_model().state_dict())
        for state in optimizer.state.values():
            for tensor in state.values():
                tensor.zero_()
        return call

    def _train(self, calls: list[StreamCall], losses: Tensor) -> None:
        steps = list(zip(itertools.cycle(self.arguments), losses))
        # A GPU needs the streams interleaved; a CPU is faster with one model at a time in cache.
        groups = [calls] if self.device == "cuda" else [[call] for call in calls]
        for group, (indices, loss) in itertools.product(groups, steps):
            for call in group:
                call(indices, loss if call is calls[0] else None)

    def _build_model(self) -> Any:
        return TORCH_MODELS[self.case.method](self.inputs.params).to(self.device)

    def _copy_to_device(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def _synchronize(self) -> None:
        if self.device == "cuda":
            torch.cuda.synchronize()
