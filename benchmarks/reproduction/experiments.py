"""Definitions of the experiments that compare methods or settings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple, cast

from benchmarks.adbench.estimators import Batching, EstimatorMethod
from benchmarks.adbench.registry import METHODS
from benchmarks.common import UsageError
from benchmarks.data.catalog import CATALOG
from benchmarks.data.splits import Splitter
from benchmarks.harness.method import Method
from benchmarks.reproduction import figures, tables
from benchmarks.reproduction.epochs import EPOCH_COUNTS, EpochCurve, format_epoch_label

_BASELINES = ["iforest", "knn", "lof", "ocsvm", "pca", "ecod", "deepsvdd", "vae", "lunar"]
_AGNI_DATASETS = ["annthyroid", "cardiotocography", "stamps", "vowels", "yeast"]
# Those five and the sets under 1,000 rows, by increasing training cost under both protocols.
_EPOCH_DATASETS = [
    *("vertebral", "glass", "wbc", "stamps", "breastw", "pima", "wine", "yeast", "lymphography"),
    *("hepatitis", "vowels", "wpbc", "ionosphere", "annthyroid", "wdbc", "cardiotocography"),
]
_EPOCH_CURVE = EpochCurve(cast(EstimatorMethod, METHODS["agni-paper-a7"]))
_DISENT_DATASETS = ["thyroid", "arrhythmia", "glass-odds", "satellite"]
_SATELLITE_DATASETS = ["satellite", "satimage-2"]
_PAPER_SPLITTER = Splitter("paper")
_BATCHINGS = {
    **{f"batch {size}": Batching(size) for size in (4, 8, 16, 64, 128, 256)},
    "file order": Batching(shuffled=False),
}


class Variant(NamedTuple):
    """A method with its splits.

    Runs are stored under `registry_name`, so experiments share the runs that they have in common.
    """

    registry_name: str
    method: Method
    splitter: Splitter


@dataclass(frozen=True)
class Experiment:
    """A comparison of variants.

    Attributes:
        title: The description in the report and in `--help`.
        datasets: Names of the default data sets and suites.
        variants: The variants by their label in the tables.
        plot_figure: Maps the runs to the report's figure.
        table_formatters: Each maps the runs to an additional Markdown section.
        has_metric_tables: Whether the report ends with each metric by data set and variant.
        n_seeds: The default of `--seeds`.
        runs_in_order: Whether to run seed by seed in the order of the data sets, so that an
            interrupted command leaves complete comparisons. Otherwise the costliest run is first.
    """

    title: str
    datasets: Sequence[str]
    variants: Mapping[str, Variant]
    plot_figure: Callable = figures.plot_variants
    table_formatters: Sequence[Callable] = ()
    has_metric_tables: bool = True
    n_seeds: int = 5
    runs_in_order: bool = False


def override_epochs(variant: Variant, epoch_count: int) -> Variant:
    """Return `variant` with `epoch_count` epochs if it is a paper's recipe, else unchanged.

    Raises:
        UsageError: If the variant has several training lengths.
    """
    name, method, splitter = variant
    if isinstance(method, EpochCurve):
        raise UsageError("this experiment sets its own training lengths, so it takes no --epochs")
    if not isinstance(method, EstimatorMethod) or not (settings := method.dataset_settings):
        return variant

    def get_settings(dataset: str, protocol: str) -> dict[str, Any]:
        return {**settings(dataset, protocol), "epochs": epoch_count}

    return Variant(name, replace(method, dataset_settings=get_settings), splitter)


def _select_variants(protocol: str, *names: str) -> dict[str, Variant]:
    return {name: Variant(name, METHODS[name], Splitter(protocol)) for name in names}


def _override_variant(
    name: str, splitter: Splitter, settings: Callable[[str], Mapping[str, Any]], **fields: Any
) -> Variant:
    """Return the registered method `name`, with `settings(dataset)` overriding its settings."""
    method: Any = METHODS[name]

    def get_settings(dataset: str, protocol: str) -> dict[str, Any]:
        return {**method.dataset_settings(dataset, protocol), **settings(dataset)}

    return Variant(name, replace(method, dataset_settings=get_settings, **fields), splitter)


def _build_agni_variant(**settings: Any) -> Variant:
    return _override_variant("agni-paper", _PAPER_SPLITTER, lambda _: settings)


def _build_disent_variant(contamination: float = 0.0, **settings: Any) -> Variant:
    return _override_variant("disent-paper", Splitter("disent", contamination), lambda _: settings)


def _get_row_width_settings(dataset: str) -> dict[str, int]:
    if dataset not in CATALOG:
        raise UsageError(f"the width of {dataset} is not in the catalog")
    return dict.fromkeys(("hidden", "latent"), CATALOG[dataset].n_columns)


EXPERIMENTS = {
    "defaults": Experiment(
        "The default recipes beside the baselines",
        ["adbench"],
        _select_variants("random", "agni", "disent", "knn-mean", *_BASELINES),
        figures.comparison,
        [tables.format_rank_table, tables.format_anomaly_ratio_table],
    ),
    "neural": Experiment(
        "The default recipes beside PyOD's neural detectors",
        ["adbench"],
        _select_variants("random", "agni", "disent", "knn-mean", "lunar", "deepsvdd", "vae"),
        figures.comparison,
        [tables.format_difference_table, tables.format_rank_table],
    ),
    **{
        f"{name}-torch": Experiment(
            f"The default `{name}` beside its paper's recipe in PyTorch",
            ["adbench"],
            _select_variants("random", name, f"{name}-paper-torch"),
            figures.comparison,
            [tables.format_difference_table],
        )
        for name in ("agni", "disent")
    },
    "agni-main": Experiment(
        "AGNI, Figure 2 and Table 1: the main comparison. "
        "`agni-paper-a7` has the settings that the paper chose with test labels",
        ["adbench"],
        _select_variants("paper", "agni-paper", "agni-paper-a7", *_BASELINES),
        figures.comparison,
        [tables.format_rank_table, tables.format_anomaly_ratio_table],
    ),
    "agni-epochs": Experiment(
        "AGNI with Table A7's settings: training length, which the paper does not state. "
        "A variant is a protocol and an epoch count",
        _EPOCH_DATASETS,
        {
            format_epoch_label(protocol, EPOCH_COUNTS[-1]): Variant(
                "agni-paper-epochs", _EPOCH_CURVE, Splitter(protocol)
            )
            for protocol in ("paper", "random")
        },
        figures.plot_epoch_curves,
        [tables.format_epoch_tables],
        has_metric_tables=False,
        n_seeds=3,
        runs_in_order=True,
    ),
    "agni-batch": Experiment(
        "AGNI, Table 2: the size of a test batch. In `file order`, a batch mostly shares one label",
        _AGNI_DATASETS,
        {
            "as published": _override_variant(
                "agni-paper", _PAPER_SPLITTER, lambda _: {}, rescorings=_BATCHINGS
            )
        },
    ),
    "agni-components": Experiment(
        "AGNI, Table 3: masking and neighbors. These runs have ratio 0.5 and 3 neighbors. "
        "The paper, on one seed, averages over those settings for each part and takes the best "
        "for both",
        _AGNI_DATASETS,
        {
            "neither": _build_agni_variant(masking="none", retrieval="none"),
            "masking": _build_agni_variant(retrieval="none"),
            "neighbours": _build_agni_variant(masking="none"),
            "as published": _build_agni_variant(),
        },
    ),
    "agni-variants": Experiment(
        "AGNI, Table 4: variants",
        _AGNI_DATASETS,
        {
            "mean of all": _build_agni_variant(fusion="mean"),
            "mean of neighbours": _build_agni_variant(fusion="neighbor-mean"),
            "by embedding": _build_agni_variant(retrieval="embedding"),
            "random masks": _build_agni_variant(masking="random"),
            "as published": _build_agni_variant(),
        },
    ),
    "agni-widths": Experiment(
        "AGNI, Appendix E: MLPs as wide as a row, which its cost analysis assumes",
        _AGNI_DATASETS,
        {
            "row-wide": _override_variant("agni-paper", _PAPER_SPLITTER, _get_row_width_settings),
            "128 and 64": _build_agni_variant(),
        },
    ),
    "agni-neighbors": Experiment(
        "AGNI, Figure 3: the number of neighbors",
        _AGNI_DATASETS,
        {f"0.5 x {count}": _build_agni_variant(n_neighbors=count) for count in (1, 2, 3)},
    ),
    "agni-sweep": Experiment(
        "AGNI, Table A7 and Figure A1: mask ratio x neighbors",
        _AGNI_DATASETS,
        {
            f"{ratio} x {count}": _build_agni_variant(mask_ratio=ratio, n_neighbors=count)
            for ratio, count in product((0.3, 0.4, 0.5, 0.6, 0.7, 0.8), (1, 2, 3))
        },
        figures.plot_sweep_correlations,
        [tables.format_sweep_table],
    ),
    "disent-main": Experiment(
        "Disent-AD, Tables 1 and 2: the main comparison",
        ["disent-suite"],
        _select_variants("disent", "disent-paper", "iforest", "lof", "ocsvm", "ecod", "deepsvdd"),
        figures.comparison,
        [tables.format_rank_table],
    ),
    "disent-ablation": Experiment(
        "Disent-AD, Table 3: the ablation",
        _DISENT_DATASETS,
        {
            "one map": _build_disent_variant(heads=1),
            "a map and its complement": _build_disent_variant(
                heads=1, complement=True, disentangling_weight=0
            ),
            "no disentangling loss": _build_disent_variant(disentangling_weight=0),
            "as published": _build_disent_variant(),
        },
    ),
    "disent-patches": Experiment(
        "Disent-AD, Table 4: patch shapes. `none` has the width and epochs of unpatched sets, and "
        "the next three shapes are assumed",
        _SATELLITE_DATASETS,
        {
            "none": _build_disent_variant(patches=False),
            "2 halves": _build_disent_variant(patches=True, n_patches=2),
            "2 of three quarters": _build_disent_variant(
                patches=True, n_patches=2, patch_ratio=0.75
            ),
            "3 thirds": _build_disent_variant(patches=True, patch_ratio=1 / 3),
            "as published": _build_disent_variant(patches=True),
            "shuffled": _build_disent_variant(patches=True, shuffle_seed=0),
        },
    ),
    "disent-subsets": Experiment(
        "Disent-AD, Figure 5: the number of subsets",
        _DISENT_DATASETS,
        {
            "as published": _build_disent_variant(),
            **{f"{n} subsets": _build_disent_variant(heads=n) for n in (3, 4, 5)},
        },
    ),
    "disent-contamination": Experiment(
        "Disent-AD, Figure 6: anomalies among the training rows",
        ["breastw", "cardiotocography"],
        {
            f"{rate:.0%}": _build_disent_variant(contamination=rate)
            for rate in (0.0, 0.01, 0.03, 0.05)
        },
    ),
    "disent-batch": Experiment(
        "Disent-AD, Table 7: batch size",
        ["disent-suite"],
        {f"batch {size}": _build_disent_variant(batch_size=size) for size in (64, 128, 512, 2048)},
    ),
    "disent-width": Experiment(
        "Disent-AD, Table 8: epochs x width",
        _SATELLITE_DATASETS,
        {
            f"{epochs} x {width}": _build_disent_variant(epochs=epochs, width=width)
            for epochs, width in product((100, 200), (128, 512))
        },
    ),
}
