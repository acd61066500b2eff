import chex
import jax
import numpy as np
import pytest

from oneclass_jax import use_devices
from oneclass_jax.execution.streaming import evaluate_chunks, map_blocks, map_rows
from tests.support import sample_normal

WEIGHTS = np.array([1, -2, 3], np.float32)


def compute_weighted_sum(weights, rows):
    return {"sum": rows @ weights, "rows": rows}


@pytest.mark.parametrize("n_devices", [1, 2])
@pytest.mark.parametrize("row_cost", [1, 10**9])
def test_map_rows_preserves_row_order(n_devices, row_cost):
    with use_devices(jax.devices()[:n_devices]):
        for n_rows in (1, 15, 16, 17, 511, 512, 513, 3000):
            rows = sample_normal(n_rows, 3).astype(np.float32)
            actual = map_rows(compute_weighted_sum, WEIGHTS, rows, row_cost)
            chex.assert_trees_all_close(actual, compute_weighted_sum(WEIGHTS, rows), atol=1e-5)


def test_map_rows_traces_once_for_any_row_count():
    traces = []

    def count_traces(*arguments):
        traces.append(1)
        return compute_weighted_sum(*arguments)

    for n_rows in (1, 700, 5000):
        map_rows(count_traces, WEIGHTS, np.ones((n_rows, 3), np.float32), row_cost=1000)
    assert len(traces) == 1


def test_map_blocks_evaluates_only_the_blocks_with_real_rows():
    outputs = map_blocks(lambda block: block + 1, np.int32(5), 4, np.arange(16))
    assert outputs.tolist() == [*range(1, 9), *[0] * 8]


def test_evaluate_chunks_reads_ahead_by_a_bounded_amount():
    requested_stops = []
    next(evaluate_chunks(lambda chunk: requested_stops.append(chunk.span.stop), 10**7, 512))
    assert max(requested_stops) < 100_000
