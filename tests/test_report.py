"""The HTML report, rendered in a browser, and its plots."""

import base64
import re
import shutil
from collections import Counter
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from disent_jax import DisentAD
from oneclass_jax.reasons import Reason, reasons
from oneclass_jax.report import ReportBuilder, plot_attention, plot_reasons, plot_scores, report
from oneclass_jax.report.plots import plot_timeline
from oneclass_jax.report.timeline import find_time_order, merge_flags
from tests.demo_data import ANOMALIES, NEW, NORMAL, build_detector, get_fitted_detector

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"


@pytest.fixture(scope="module")
def page():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium).new_page(offline=True)


def read_table(page, selector):
    rows = page.locator(f"{selector} tbody tr").all_inner_texts()
    return [row.strip().split("\t") for row in rows]


def test_report_renders_offline_in_a_narrow_viewport(page):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.set_viewport_size({"width": 380, "height": 800})
    page.set_content(report(get_fitted_detector("agni"), NEW))
    flagged = (get_fitted_detector("agni").predict(NEW) == -1).sum()
    assert f"{flagged} of 500 rows flagged" in page.inner_text("#summary")
    assert "about 5 would be flagged" in page.inner_text("#summary")
    cards = page.locator("article").all_inner_texts()
    assert {int(card.split()[1]) - 1 for card in cards} > set(ANOMALIES)
    assert all(card.count("Nearest: training row") == 3 for card in cards)
    assert any("shipping is drone; expected express" in card for card in cards)
    assert page.evaluate("[...document.images].filter(image => image.naturalWidth).length") == 21
    assert page.evaluate("document.documentElement.scrollWidth") == 380
    assert all(url.startswith("data:") for url in requests)


def test_report_lists_flagged_rows_reason_counts_and_real_neighbors(page):
    detector = get_fitted_detector("disent")
    page.set_content(report(detector, NEW))
    scores = pd.Series(detector.anomaly_score(NEW)).sort_values(ascending=False)
    flagged = NEW.loc[scores.index[scores > detector.threshold_]]
    assert [row[2] for row in read_table(page, "#flagged")] == flagged["order"].tolist()
    expected = Counter(row[0].column for row in reasons(detector, flagged))
    assert +Counter({row[0]: int(row[2]) for row in read_table(page, "#reasons")}) == expected
    assert "No column differs" in page.inner_text("#drift")
    assert not page.locator("#events").count()
    names = page.locator("article >> nth=0 >> thead th").all_inner_texts()
    _, *neighbors = read_table(page, "article >> nth=0 >>")
    for cells in neighbors:
        row = NORMAL.iloc[int(cells[0].split()[-1]) - 1]
        assert cells[names.index("product")] == row["product"] == "lamp"
        assert cells[names.index("date")] == str(row["date"].date())
        for name in ("unit_price", "total", "weight_kg"):
            assert float(cells[names.index(name)]) == row[name]


def test_report_bounds_flagged_rows_and_shows_drift(page, monkeypatch):
    monkeypatch.setattr("oneclass_jax.report.flags.MAX_LISTED_ROWS", 20)
    monkeypatch.setattr("oneclass_jax.report.page._REASON_CHUNK_ROWS", 128)
    detector, late = get_fitted_detector("disent"), NEW.assign(delivery_days=20)
    page.set_content(report(detector, late))
    assert "Only the 20 highest scores of 500 flagged rows" in page.inner_text("#flagged")
    expected = np.argsort(-detector.anomaly_score(late), kind="stable")[:20] + 1
    assert [int(row[0]) for row in read_table(page, "#flagged")] == expected.tolist()
    assert [row[0] for row in read_table(page, "#drift")] == ["delivery_days"]


@pytest.mark.parametrize("step", [1, -1])
def test_intermittent_fault_is_one_event_across_chunks(page, step):
    times = pd.date_range("2027-01-13", periods=500, freq="min").strftime("%d/%m/%Y %H:%M")
    table = NEW.assign(date=times)
    is_flagged = np.isin(np.arange(500), [20, *range(200, 260, 3), *range(290, 300), 450])
    table, is_flagged = table[::step], is_flagged[::step]
    builder = ReportBuilder(get_fitted_detector("disent").with_spelling(table))
    for chunk in (slice(0, 250), slice(250, 500)):
        indices = np.flatnonzero(is_flagged[chunk]).tolist()
        flagged_reasons = {index: [Reason("total", 1, "9", "1")] for index in indices}
        builder.add_rows(table[chunk], 50.0 * is_flagged[chunk], flagged_reasons)
    page.set_content(builder.render_page("Series"))
    assert "32 of 500 rows flagged, in 3 events" in page.inner_text("#summary")
    [event] = read_table(page, "#events")
    assert event[0] == " to ".join(["201", "300"][::step])
    assert event[1:] == ["2027-01-13 03:20:00", "2027-01-13 04:59:00", "30", "50.0", "total (30)"]


def test_real_valve_fault_is_one_event(page, shared, short_training):
    table = pd.read_csv(shared / "data/tables/skab_valve.csv", sep=";")
    readings = table.drop(columns=["anomaly", "changepoint"])
    detector = DisentAD(column_types={"datetime": "ignore"}, random_state=0).fit(readings[:400])
    page.set_content(report(detector, readings))
    counts = [int(row[3]) for row in read_table(page, "#events")]
    assert max(counts) > 0.9 * np.count_nonzero(detector.predict(readings) == -1) > 200


def test_false_alarms_stay_apart_and_distant_faults_do_not_merge():
    flags = np.flatnonzero(np.random.default_rng(0).random(100_000) < 0.01)
    assert len(merge_flags(flags, rate=0.01)) > 0.9 * len(flags)
    assert merge_flags(np.r_[0:300, 400:700], rate=0.01).tolist() == [0, 300]
    assert not len(merge_flags(np.arange(0), rate=0.01))


def test_time_order_sorts_shuffled_rows_but_not_successive_series():
    shuffled, successive = np.random.default_rng(0).permutation(100) * 1.0, np.arange(100.0) % 50
    assert find_time_order(shuffled, 100, time_ordered=False) is None
    assert shuffled[find_time_order(shuffled, 100, True)].tolist() == list(range(100))
    assert find_time_order(successive, 100, True).tolist() == list(range(100))


def test_long_timeline_keeps_each_peak_and_ignores_placeholder_dates():
    scores, days = np.zeros(100_000), 20_000 + np.arange(100_000) / 1440
    scores[[7, 99_999]], days[[0, 7]] = [80, 90], [np.nan, -25_567]
    ax = plot_timeline(get_fitted_detector("disent"), scores, days, 10, [], Figure().subplots())
    assert len(ax.lines[0].get_ydata()) <= 800
    assert ax.lines[1].get_ydata().tolist() == [80, 90]
    assert np.ptp(ax.get_xlim()) < 75


def test_report_of_one_record():
    assert "of 1 row flagged" in report(get_fitted_detector("disent"), NEW.iloc[0].to_dict())


def test_report_parses_each_row_in_the_format_of_its_table():
    text = NEW.assign(date=NEW["date"].dt.strftime("%d/%m/%Y"))
    assert "Row 265" in report(get_fitted_detector("disent"), text)
    assert get_fitted_detector("disent").encoder_.spellings_["date"].day_first is None


def test_report_escapes_markup():
    def insert_markup(table):
        return table.rename(columns={"total": f"{MARKUP} $x^$\x01"})

    detector = build_detector("disent").fit(insert_markup(NORMAL))
    html = report(detector, insert_markup(NEW.assign(order=MARKUP, shipping=MARKUP)), title=MARKUP)
    assert "<script" not in html
    assert "<img src=x" not in html
    assert html.count("&lt;script&gt;alert(2)") > 20
    for image in re.findall(r"base64,([^\"]+)", html):
        assert not ElementTree.fromstring(base64.b64decode(image)).findall(".//{*}script")


@pytest.mark.parametrize("name", ["agni", "disent"])
def test_plots_show_the_detector_outputs(name):
    detector, row = get_fitted_detector(name), NEW.loc[list(ANOMALIES)[:1]]
    scores, bars, attention = Figure().subplots(3)
    plot_scores(detector, detector.anomaly_score(NEW), ax=scores)
    assert scores.lines[0].get_xdata()[0] == detector.threshold_
    assert scores.patches[0].get_data().values.sum() == len(NEW)
    assert not scores.get_legend().get_window_extent().overlaps(scores.get_window_extent())
    assert plot_reasons(detector, row, bars).get_yticklabels()[-1].get_text() == "total"
    widths = [bar.get_width() for bar in plot_attention(detector, row, attention).patches]
    is_top = np.equal(detector.attention_labels_, attention.get_yticklabels()[-1].get_text())
    expected = detector.attention(row).mean(axis=(0, 1, 2))[is_top].sum()
    np.testing.assert_allclose(widths[-1], expected, 1e-5)
    assert {label.get_text() for label in attention.get_yticklabels()} < set(NEW.columns)
    with pytest.raises(ValueError, match="one row"):
        plot_reasons(detector, NEW, bars)
