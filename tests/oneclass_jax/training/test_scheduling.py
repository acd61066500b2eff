import numpy as np
import pytest

from oneclass_jax.training.scheduling import schedule_rounds


@pytest.mark.parametrize("slot_count", range(1, 9))
def test_schedule_completes_every_network_in_order_without_idle_slots(slot_count):
    for n_networks in range(1, 20):
        total_steps = np.random.default_rng(n_networks).integers(1, 50, n_networks).tolist()
        current_steps = [0] * n_networks
        for ranges in schedule_rounds(total_steps, slot_count):
            assert (
                len({step_range.network_index for step_range in ranges})
                == len(ranges)
                == min(slot_count, n_networks)
            )
            for index, end_step in ranges:
                assert end_step >= current_steps[index]
                current_steps[index] = end_step
        assert current_steps == total_steps
