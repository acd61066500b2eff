"""Coordination of several machines on `jax.distributed`. They exchange only jobs and results."""

import itertools
import json
import os
import socket
from functools import partial
from typing import Any

import jax
from jax._src.distributed import global_state

from benchmarks.common import UsageError, call_interruptibly

# Machines may finish days apart. JAX's heartbeat detects a dead one sooner.
_TIMEOUT_MS = 14 * 24 * 3600 * 1000
_round_counter = itertools.count()


def join_cluster(coordinator: str | None, n_processes: int | None, process_id: int | None) -> None:
    """Connect to the other processes. Without `coordinator`, JAX detects SLURM or a TPU pod.

    A process that is alone on its machine keeps all of the machine's GPUs.

    Raises:
        UsageError: If `coordinator` is None and no cluster is detected.
    """
    # Without these services only the coordinator's port is open, and SIGTERM still terminates.
    jax.config.update("jax_cpu_collectives_implementation", None)
    jax.config.update("jax_enable_preemption_service", False)
    initialize = partial(
        jax.distributed.initialize,
        coordinator,
        n_processes,
        process_id,
        coordinator_bind_address=coordinator,
        cluster_detection_method="deactivate" if coordinator else None,
    )
    visible_devices = {
        name: value
        for name, value in jax.config.values.items()
        if name.endswith("_visible_devices")
    }
    try:
        call_interruptibly(initialize)
    except ValueError as error:
        raise UsageError(
            "no cluster was detected; pass --coordinator, --num-processes and --process-id"
        ) from error
    # Under SLURM and MPI, JAX assumes one process per GPU and hides all GPUs but the local rank's.
    # The backend has not started yet, so restoring the settings reverts that.
    hostname = socket.gethostname()
    is_alone = gather_messages(hostname).count(hostname) == 1
    if is_alone and not os.environ.get("JAX_LOCAL_DEVICE_IDS"):
        for name, value in visible_devices.items():
            jax.config.update(name, value)


def gather_messages(message: Any) -> list[Any]:
    """Block until every process has sent a JSON `message`, and return them in process order.

    It uses the coordinator's key-value store, because a collective such as `process_allgather`
    times out when the machines arrive far apart.
    """
    client = global_state.client
    if client is None:
        return [message]
    prefix = f"adbench/{next(_round_counter)}"
    client.key_value_set(f"{prefix}/{global_state.process_id}", json.dumps(message))
    keys = [f"{prefix}/{process_id}" for process_id in range(global_state.num_processes)]
    return call_interruptibly(
        lambda: [json.loads(client.blocking_key_value_get(key, _TIMEOUT_MS)) for key in keys]
    )
