"""Figures of single fitted models: AGNI's neighbors, and Disent-AD's losses and maps."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

from agni_jax import AGNI, PaperAGNI
from benchmarks.adbench.paper_settings import get_agni_settings, get_disent_settings
from benchmarks.data.loading import Dataset
from benchmarks.data.splits import Splitter
from disent_jax import DisentAD

_MAX_POINTS = 1000
_apply_model = jax.jit(PaperAGNI.apply, static_argnums=0)


class Diagnostic(NamedTuple):
    """A figure of fitted models. `plot_figure` takes the data sets and a checkpoint directory."""

    title: str
    datasets: Sequence[str]
    plot_figure: Callable[[Sequence[Dataset], Path], Figure]


def _plot_neighbors(datasets: Sequence[Dataset], checkpoint_directory: Path) -> Figure:
    figure = Figure((5 * len(datasets), 5), layout="constrained")
    for dataset, [ax] in zip(
        datasets, figure.subplots(1, len(datasets), squeeze=False).T, strict=True
    ):
        split = Splitter().split_table(dataset.load_table(), seed=0)
        detector = AGNI.paper(**get_agni_settings(dataset.name, "random"), random_state=0)
        trained = detector.fit(
            split.train, checkpoint_dir=checkpoint_directory / dataset.name
        ).model_
        # The plotted rows form one batch, so every retrieved neighbor is in the plot.
        rows, is_anomaly = split.test[:_MAX_POINTS], split.is_anomaly[:_MAX_POINTS]
        neighbor_indices = np.asarray(
            _apply_model(trained.model, trained.params, trained.scaling.encode(rows)).neighbors
        )
        points = TSNE(random_state=0).fit_transform(rows)
        for name, is_selected, color in (
            ("normal", ~is_anomaly, "C0"),
            ("anomaly", is_anomaly, "C3"),
        ):
            ax.scatter(*points[is_selected].T, s=8, color=color, alpha=0.4, label=name)
            for row in np.flatnonzero(is_selected)[:3]:
                for neighbor in neighbor_indices[row]:
                    ax.plot(*points[[row, neighbor]].T, color=color, marker="^", markevery=[1])
        ax.set(title=f"{dataset.name}: three rows of each class", xticks=[], yticks=[])
        ax.legend(frameon=False)
    return figure


def _plot_attention_maps(datasets: Sequence[Dataset], checkpoint_directory: Path) -> Figure:
    figure = Figure((12, 3.6 * len(datasets)), layout="constrained")
    panels = figure.subplots(len(datasets), 3, squeeze=False)
    for dataset, (loss_ax, *head_axes) in zip(datasets, panels, strict=True):
        train = Splitter("disent").split_table(dataset.load_table(), seed=0).train
        detector = DisentAD.paper(**get_disent_settings(dataset.name, "disent"), random_state=0)
        detector.fit(train, checkpoint_dir=checkpoint_directory / dataset.name)
        loss_ax.semilogy(detector.model_.losses)
        loss_ax.set(title=dataset.name, xlabel="Step", ylabel="Loss")
        for ax, weights in zip(head_axes, detector.attention(train).mean(axis=0), strict=True):
            figure.colorbar(ax.imshow(weights, vmin=0))
            ax.set(title="A head's mean attention", xlabel="Key", ylabel="Query")
    return figure


DIAGNOSTICS = {
    "agni-tsne": Diagnostic(
        "AGNI, Figure 4: t-SNE of neighbors", ["stamps", "vowels"], _plot_neighbors
    ),
    "disent-maps": Diagnostic(
        "Disent-AD: losses and attention maps", ["thyroid", "breastw"], _plot_attention_maps
    ),
}
