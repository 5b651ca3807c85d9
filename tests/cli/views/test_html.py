import re
import shutil
from copy import replace

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from latprobe.cli.views.html.page import save
from tests.support import runs


@pytest.fixture(scope="module")
def tab():
    with sync_playwright() as playwright:
        chromium = shutil.which("chromium")
        assert chromium, "sudo apt-get install chromium"
        browser = playwright.chromium.launch(executable_path=chromium)
        yield browser.new_page(viewport={"width": 1200, "height": 900}, offline=True)
        browser.close()


@pytest.fixture
def opened(tab, tmp_path):
    """Opens a run's page, which must raise no error and ask for nothing but itself."""
    path, trouble = tmp_path / "run.html", []
    listeners = {
        "pageerror": lambda error: trouble.append(error),
        "console": lambda message: trouble.append(message.text),
        "request": lambda request: request.url == path.as_uri() or trouble.append(request.url),
    }

    def open_run(run):
        save(run, path)
        tab.goto(path.as_uri())
        return tab

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield open_run
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert trouble == []


def bins(histogram):
    tips = histogram.locator(".bin title").all_text_contents()
    return [tuple(map(int, re.findall(r"-?\d+", tip.replace(",", "")))) for tip in tips]


@pytest.mark.parametrize(
    ("make", "sections"),
    [
        (runs.route, "waterfall histograms tail"),
        (runs.mmio, "waterfall reads histograms tail"),
        (runs.sweep, "sweep histograms tail"),
        (runs.rtt, "stacks histograms tail"),
        (runs.watch, "waterfall histograms tail"),
        (runs.traced, "flames functions"),
        (runs.topo, "pcie"),
    ],
)
def test_each_kind_of_run_gets_its_sections(opened, make, sections):
    page = opened(make())
    found = page.eval_on_selector_all("section:not(#settings)", "all => all.map(s => s.id)")
    assert found == sections.split()
    assert not re.search("NaN|undefined|null|Infinity", page.inner_html("main"))


def test_waterfall_bars_follow_one_another_to_scale(opened):
    page = opened(runs.route(machine=replace(runs.MACHINE, emulated=True)))
    boxes = [bar.bounding_box() for bar in page.locator("#waterfall .field div").all()]
    left, scale = boxes[0]["x"], boxes[-1]["width"] / sum(runs.MEDIANS.values())
    for box, median in zip(boxes[:-1], runs.MEDIANS.values(), strict=True):
        assert (box["x"], box["width"]) == pytest.approx((left, median * scale), abs=2)
        left += box["width"]
    assert "Emulated" in page.inner_text("main")
    assert "dma_rx: veth has no DMA" in page.inner_text("#waterfall")


def test_a_histogram_zooms_and_counts_truly(opened):
    values = np.append(np.random.default_rng(1).lognormal(9, 0.5, 50_000), 7e7)
    page = opened(replace(runs.route(), stages=[runs.stage("wide", values)]))
    histogram = page.locator(".histogram").first
    before = bins(histogram)
    histogram.scroll_into_view_if_needed()
    box = histogram.locator("svg").bounding_box()
    page.mouse.move(box["x"] + 200, box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + 260, box["y"] + 50)
    page.mouse.up()
    after = bins(histogram)
    assert after[-1][1] - after[0][0] < (before[-1][1] - before[0][0]) / 4
    for start, end, count in before + after:
        assert count == ((start <= values) & (values < end)).sum()

    histogram.get_by_text("All", exact=True).click()
    histogram.get_by_text("Log counts").click()
    assert sum(count for _, _, count in bins(histogram)) == len(values)


def test_the_tail_curve_steps_at_the_right_percentiles(opened):
    points = opened(runs.watch()).evaluate("tailPoints(figures[0])")
    assert points == [[1, 100], [10, 100], [10, 200], [1000, 200], [1000, 7e7], [1000, 7e7]]


def test_the_flame_graph_is_to_scale_and_zooms(opened):
    flames = opened(runs.traced()).locator(".flames")
    full, inner = flames.bounding_box()["width"], flames.get_by_text("fib_lookup")
    assert inner.bounding_box()["width"] == pytest.approx(0.3 * full, abs=1)
    inner.click()
    assert inner.bounding_box()["width"] == pytest.approx(full, abs=1)


def test_nics_share_their_bridge_in_the_tree(opened):
    page = opened(runs.topo())
    assert page.locator(".bus > ul > li").count() == 1
    assert page.locator(".bus li li b").all_text_contents() == ["eth0", "eth1"]
    assert "capable of 8 GT/s x4" in page.inner_text(".bus")


def test_names_stay_text(opened):
    name = "</script><!--<img src=x onerror=console.log(1)> $data"
    page = opened(replace(runs.traced(name), command=name, notes=[name]))
    assert page.locator("img").count() == 0
    assert page.inner_text("main").count(name) == 4
