"""Every network at a size that compiles quickly, and ten steps of five seeds."""

from dataclasses import replace

import jax

from agni_jax import AGNIConfig, GuidedAGNI, GuidedConfig, PaperAGNI
from disent_jax import DisentConfig, EmbeddedDisent, PaperDisent
from oneclass_jax import AdamW, Member, Table, Training, train, use_devices
from tests.support import sample_normal

MODELS = {
    "agni": PaperAGNI(AGNIConfig(width=4, heads=2, layers=1, feedforward=8, hidden=8, latent=4)),
    "disent": PaperDisent(DisentConfig(width=8)),
}
OBJECTIVES = MODELS | {
    "default agni": GuidedAGNI(GuidedConfig(n_neighbors=2, hidden=4)),
    "default disent": EmbeddedDisent(DisentConfig(width=2)),
}
TEN_STEPS = Training(AdamW(1e-2, weight_decay=1e-2), batch_size=8, steps=10)


def train_ten_steps(name, n_devices, seeds=range(5), batch_size=8):
    """Return each seed's parameters and losses in float64. Each seed has its own rows."""
    members = [Member(Table(sample_normal(19 + seed, 4, seed=seed)), seed) for seed in seeds]
    assert len(jax.devices()) >= n_devices
    with jax.enable_x64(), use_devices(jax.devices()[:n_devices]):
        networks = train(OBJECTIVES[name], replace(TEN_STEPS, batch_size=batch_size), members)
    return [(network.state.params, network.losses) for network in networks]
