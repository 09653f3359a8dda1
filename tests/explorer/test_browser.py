"""The page in Chromium, used with the mouse and the keyboard."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from playwright.sync_api import expect, sync_playwright
from typer.testing import CliRunner

from torchgeosom import SOM, write_image
from torchgeosom.cli import app
from torchgeosom.explorer import explore

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
DATA = os.environ.get("TORCHGEOSOM_DATA")
HOSTILE = [
    "</script><script>window.ran = 1</script>",
    '<img src="nothing.png" onerror="window.ran = 1">',
    "<!--<script> $title ${x} @x $$x$$ <%= 1 %> &amp;",
]
KINDS = np.arange(90) % 3
X = np.random.default_rng(0).normal(size=(90, 3)) + 12 * np.eye(3)[KINDS]
# Where each of a plot's points, or each of its cells' centres, is in the window.
ON_SCREEN = """name => {
    const view = [...Bokeh.index].find(view => view.model.name === name)
    const {data} = view.model.renderers[0].data_source, box = view.canvas_view.el.getBoundingClientRect()
    const mean = values => values.reduce((a, b) => a + b) / values.length
    const [xs, ys] = name === "map" ? [data.xs.map(mean), data.ys.map(mean)] : [data.x, data.y]
    const {x_scale, y_scale} = view.frame
    return xs.map((x, n) => [box.left + x_scale.compute(x), box.top + y_scale.compute(ys[n])])
}"""
SOURCE = "[...Bokeh.index].find(view => view.model.name === '{}').model.renderers[0].data_source"

pytestmark = [
    pytest.mark.skipif(not CHROMIUM, reason="needs Chromium"),
    pytest.mark.usefixtures("without_gpus"),
]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def visit(browser, tmp_path, monkeypatch):
    """Opens a file. The test fails if the page logs an error or a warning, or asks for anything."""
    monkeypatch.chdir(tmp_path)
    expect.set_options(timeout=15_000)
    tab, problems, requests = browser.new_page(viewport={"width": 1400, "height": 900}), [], []
    tab.on("pageerror", lambda error: problems.append(error))
    tab.on("console", lambda message: message.type in ("error", "warning") and problems.append(message.text))
    tab.on("request", lambda request: request.url.startswith("data:") or requests.append(request.url))

    def opened(path):
        tab.goto(Path(path).resolve().as_uri())
        tab.frames[-1].wait_for_selector("body[data-state=ready]")
        return tab

    yield opened
    tab.close()
    assert not problems
    assert len(requests) == 1


def run(*arguments):
    assert CliRunner().invoke(app, ["cluster", *map(str, arguments), "-o", "out"]).exit_code == 0
    return "out/report.html"


def selected(tab, plot="points"):
    return sorted(tab.evaluate(f"[...{SOURCE.format(plot)}.selected.indices]"))


def use_everything(tab, texts, labels, query, column):
    """`texts` has something that each row shows, and that only those with the `query` have it in."""
    heading, listed = tab.locator("#selection"), tab.locator("#rows")
    points = np.array(tab.evaluate(ON_SCREEN, "points"))
    gaps = torch.cdist(*[torch.tensor(points)] * 2).topk(2, largest=False).values[:, 1]
    tab.mouse.move(*points[lonely := int(gaps.argmax())])
    expect(tab.locator(".tip")).to_contain_text(texts[lonely])

    tab.locator("#clusters button").nth(1).click()
    expect(heading).to_contain_text(f"{(labels == 1).sum():,} rows in cluster 1")
    assert selected(tab) == np.flatnonzero(labels == 1).tolist()

    cell = selected(tab, "map")[0]
    tab.mouse.click(*tab.evaluate(ON_SCREEN, "map")[cell])
    expect(heading).to_contain_text("in 1 cell")
    assert selected(tab, "map") == [cell]
    expect(listed).to_contain_text(texts[selected(tab)[0]])
    expect(tab.locator(".tip", has_text="mostly")).to_contain_text(f"{len(selected(tab))} row")

    (left, top), (right, bottom) = points.min(0) - 4, points.max(0) + 4
    right = round((left + right) / 2)
    tab.mouse.move(left, top)
    tab.mouse.down()
    for corner in (right, top), (right, bottom), (left, bottom):
        tab.mouse.move(*corner, steps=3)
    tab.mouse.up()
    expect(heading).to_contain_text("selected")
    lassoed = np.isin(np.arange(len(points)), selected(tab))
    assert (lassoed == (points[:, 0] < right))[abs(points[:, 0] - right) > 1].all()

    tab.fill("#search", query.upper())
    matches = [row for row, text in enumerate(texts) if query in text.lower()]
    assert selected(tab) == matches != []
    expect(listed).to_contain_text(texts[matches[0]])
    listed.get_by_text(texts[matches[0]]).first.click()
    assert selected(tab) == matches[:1]
    tab.click("#clear")
    expect(heading).to_have_text(f"All {len(texts):,} rows")

    colors = tab.evaluate(f"{SOURCE.format('points')}.data.color")
    assert len(set(zip(colors, labels, strict=True))) == len(set(labels))
    tab.select_option("#color", column)
    assert tab.evaluate(f"{SOURCE.format('points')}.data.color") != colors
    expect(tab.locator("#legend")).not_to_be_empty()

    tab.mouse.move(*points.mean(0))
    tab.mouse.wheel(0, -400)
    tab.wait_for_function(
        f"() => ({ON_SCREEN})('points').some(([x]) => x < {left - 10} || x > {points.max() + 10})"
    )
    tab.locator("#planes").scroll_into_view_if_needed()
    expect(tab.locator("#planes h3").first).to_have_text("U-matrix")


def test_a_tables_report_works_and_users_text_stays_text(visit):
    texts = [f"{HOSTILE[kind]} number {row}." for row, kind in enumerate(KINDS)]
    frame = pd.DataFrame({HOSTILE[0]: texts, HOSTILE[1]: X[:, 0], HOSTILE[2]: np.array(HOSTILE)[KINDS]})
    frame.assign(b=X[:, 1]).to_csv(name := "<img src=x onerror=ran=1>.csv", index=False)
    tab = visit(run(name, "--show", HOSTILE[0], "-k", 3))
    expect(tab.locator("h1")).to_have_text(f"{name}: 90 rows in 3 clusters")
    use_everything(tab, texts, pd.read_csv("out/clusters.csv").cluster.to_numpy(), "7.", HOSTILE[1])
    tab.select_option("#color", HOSTILE[2])
    tab.locator("#legend button", has_text=HOSTILE[1]).click()
    assert selected(tab) == np.flatnonzero(KINDS == 1).tolist()
    for part in "#clusters", "#profiles", "#planes", "#strangest", "#notes", ".slick-header-columns >> nth=0":
        expect(tab.locator(part)).to_contain_text(HOSTILE[1])
    assert tab.locator("img").count() == 0
    assert tab.evaluate("window.ran") is None


def test_a_folders_report_shows_its_images(visit):
    for row, kind in enumerate(KINDS[:45]):
        write_image((torch.eye(3)[kind, :, None, None] + torch.rand(3, 8, 8)) / 2, f"in/<b>{row:02}.png")
    tab, table = visit(run("in", "-k", 3)), pd.read_csv("out/clusters.csv")
    assert (
        tab.evaluate("[...document.querySelectorAll('#rows img')].map(img => img.naturalWidth)") == [8] * 45
    )
    use_everything(tab, list(table.file), table.cluster.to_numpy(), "7.png", "file")


def test_the_page_displays_in_a_notebooks_frame(visit):
    made = explore(SOM((3, 3)).fit(X), X, np.array(HOSTILE)[KINDS])
    Path("notebook.html").write_text(f'<link rel="icon" href="data:,">{made._repr_html_()}', "utf-8")
    frame = visit("notebook.html").frames[-1]
    frame.fill("#search", "onerror")
    expect(frame.locator("#selection")).to_contain_text("30 rows")
    expect(frame.locator("#rows")).to_contain_text(HOSTILE[1])


@pytest.mark.skipif(not DATA, reason="needs TORCHGEOSOM_DATA")
def test_sentences_are_explored(visit):
    x = np.load(f"{DATA}/real/banking77.npz")["x"].astype(np.float32)
    texts = [
        " ".join(line.split()) for line in Path(DATA, "real/banking77.txt").read_text("utf-8").splitlines()
    ]
    pd.DataFrame({"text": texts, "vector": list(x)}).to_parquet("in.parquet")
    tab = visit(run("in.parquet", "--show", "text"))
    expect(tab.locator("#clusters")).to_contain_text("identity")
    use_everything(tab, texts, pd.read_parquet("out/clusters.parquet").cluster.to_numpy(), "stolen", "text")
