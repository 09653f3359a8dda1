"""What the page holds. test_browser.py uses it."""

import base64
import io
import json
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
import torch
from PIL import Image
from scipy.sparse import csr_array
from scipy.spatial.distance import pdist, squareform
from scipy.stats import chi2_contingency

from torchgeosom import GHSOM, GTM, SOM, GeodesicClustering, NeuralGas, SOMLayer, analysis, write_image
from torchgeosom.explorer import explore, naming, overview, page
from torchgeosom.maps import EmbeddingSOM

KINDS = np.arange(120) % 3
X = (np.random.default_rng(0).normal(size=(120, 3)) + 12 * np.eye(3)[KINDS]).astype(np.float32)
TEXTS = [
    f"The {['red apple', 'green pear', 'blue plum'][kind]} is number {n}" for n, kind in enumerate(KINDS)
]
ROW, LABEL, UNIT, RANK = range(4)


@pytest.fixture(scope="module")
def som():
    return SOM((4, 4)).fit(X).label_units(X, KINDS)


def content(made):
    found = json.loads(re.search(r'id="content">(.*?)</script>', made.html)[1])
    columns = list(zip(*found["rows"], strict=True))
    names = [field["name"] for field in found["fields"]]
    return found | {"columns": dict(zip(names, map(list, columns[7:]), strict=True))}, np.array(columns[:4])


def picture(url):
    return Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))


@pytest.mark.parametrize(
    "model",
    [SOM((4, 5), topology="hex"), SOM(1), SOM((3, 3), metric="cosine"), GTM((3, 3)), NeuralGas(9), GHSOM()],
    ids=lambda model: type(model).__name__,
)
def test_a_maps_rows_have_their_units_and_regions(model):
    found, rows = content(explore(model.fit(X), X))
    units = model.predict(X)
    assert rows[UNIT].tolist() == units.tolist()
    assert rows[LABEL].tolist() == analysis.regions(model, x=X).labels[units].tolist()
    assert len(found["cells"]["xs"]) == len(model.weight)
    assert [one["row"] for one in found["strangest"]] == model.anomaly_score(X).topk(10).indices.tolist()
    assert found["columns"]["feature 1"] == pytest.approx(X[:, 1], rel=1e-6)


def test_a_layer_and_a_model_on_the_device_are_explored(on_device):
    x = torch.tensor(X)
    (layer := SOMLayer((3, 3), dim=3))(x)
    for model in layer, SOM((3, 3)).fit(x), GeodesicClustering().fit(x):
        found = content(explore(model, x, show=torch.tensor(KINDS)))[0]
        assert found["columns"]["label"] == KINDS.astype(str).tolist()
    assert all("label is" in " ".join(cluster["phrases"]) for cluster in found["clusters"])


def test_clusters_are_named_by_their_words_and_list_the_most_typical_first(som):
    found, rows = content(explore(som, X, TEXTS))
    words = [set(cluster["words"]) for cluster in found["clusters"]]
    assert words == [{"red", "apple"}, {"green", "pear"}, {"blue", "plum"}]
    for kind in range(3):
        distances = np.linalg.norm(X[kind == KINDS] - X[kind == KINDS].mean(0), axis=1)
        assert rows[RANK][kind == KINDS].tolist() == distances.argsort().argsort().tolist()


@pytest.mark.parametrize("seed", range(5))
def test_the_distinctive_words_are_those_of_a_g_test(seed):
    random = np.random.default_rng(seed)
    labels, vocabulary = random.integers(-1, 2, 300), np.array([f"w{n}" for n in range(12)])
    has = random.random((300, 12)) < (random.random((3, 12)) ** 3)[labels] * 0.6
    texts = pyarrow.chunked_array([[", ".join([*vocabulary[row]] * 2) for row in has]], "large_string")
    for label, words in naming.distinctive_words([texts], labels).items():
        scores = {}
        for word, column in zip(vocabulary, has.T, strict=True):
            inside, outside = column[labels == label], column[labels != label]
            p, q = inside.mean(), (outside.sum() + 0.5) / len(outside)
            table = [[part.sum(), (~part).sum()] for part in (inside, outside)]
            if p > max(2 * q, 0.05) and chi2_contingency(table, False, "log-likelihood").statistic > 15:
                scores[word] = p * np.log(p / q)
        assert words == [word for word, _ in Counter(scores).most_common(4)]


@pytest.mark.parametrize("kind", [pd.DataFrame, polars.DataFrame, pyarrow.table])
def test_a_frames_clusters_are_named_by_its_columns(kind):
    frame = kind({"a": X[:, 0], "b": X[:, 1], "shop": np.array(["web", "app", "van"])[KINDS]})
    model = GeodesicClustering(3).fit(frame)
    found, rows = content(explore(model, frame, "shop", columns={"id": KINDS * 1000 + np.arange(120)}))
    assert rows[LABEL].tolist() == model.predict(frame).tolist()
    first = found["clusters"][rows[LABEL][0]]
    assert {"high a", "shop is web"} <= set(first["phrases"])
    assert first["typical"][found["keyColumns"].index("a")] == pytest.approx(np.median(X[::3, 0]))
    assert list(found["columns"]) == ["shop", "id", "a", "b"]
    assert "id" not in found["keyColumns"]


def test_an_embeddings_columns_give_way_to_its_texts():
    x = np.tile(X, 40)
    model = SOM((3, 3)).fit(x).label_units(x, np.array(["a", "b", "c"])[KINDS])
    found = content(explore(model, csr_array(x), TEXTS))[0]
    assert list(found["columns"]) == ["text"]
    assert [cluster["name"] for cluster in found["clusters"]] == ["a", "b", "c"]
    assert content(explore(model, x))[0]["notes"] == ["the page holds 100 of the 120 columns"]


def test_columns_of_every_type_keep_their_values(som):
    frame = pd.DataFrame(
        {
            "day": pd.Timestamp("1970-01-02"),
            "wait": pd.Timedelta(minutes=1),
            "gaps": [np.nan, np.inf, 0.5] * 40,
            "price": ["$1,200.50", "$3", None] * 40,
            "code": [2**60 + n for n in range(120)],
            "nested": [{"a": 1}] * 120,
            "long": ["x" * 600 + str(n) for n in range(120)],
        },
        index=np.arange(120)[::-1],
    )
    columns = content(explore(som, X, frame))[0]["columns"]
    assert [columns[name][0] for name in frame] == [
        86400,
        60,
        None,
        1200.5,
        str(2**60),
        None,
        "x" * 500 + "…",
    ]
    assert columns["gaps"][:3] == [None, None, 0.5]


def test_image_files_and_arrays_get_thumbnails(som, tmp_path):
    paths = [tmp_path / f"kind{kind}" / f"\udcff{row}.png" for row, kind in enumerate(KINDS)]
    for path, kind in zip(paths[1:6], KINDS[1:], strict=False):
        write_image(torch.eye(3)[kind, :, None, None].expand(3, 100, 200), path)
    for show in paths, pd.Series(map(str, paths)), np.array(paths):
        columns = content(explore(som, X, show))[0]["columns"]
        assert columns["image"][0] is None
        assert picture(columns["image"][1]).size == (96, 48)
        assert picture(columns["image"][1]).getpixel((9, 9)) == pytest.approx((0, 255, 0), abs=4)
        assert (columns["file"][1], columns["folder"][1]) == (str(Path("kind1", "?1.png")), "kind1")
    assert "image" not in content(explore(som, X, columns={"path": paths}))[0]["columns"]
    for shape in (5, 6), (3, 5, 6), (5, 6, 3):
        images = torch.tensor(8.0 * KINDS).view(-1, *[1] * len(shape)).expand(-1, *shape)
        shown = picture(content(explore(som, X, images))[0]["columns"]["image"][1])
        assert (shown.size, shown.getpixel((0, 0))) == ((6, 5), (127, 127, 127))


def test_a_sample_keeps_the_strangest_rows_and_the_smallest_cluster(monkeypatch):
    monkeypatch.setattr(overview, "SAMPLE_ROWS", 300)
    monkeypatch.setattr(page, "_ROW_BYTES", 20_000)
    x, labels = np.tile(X, (20, 1)) + np.random.default_rng(0).normal(size=(2400, 3)), np.tile(KINDS, 20)
    model = GeodesicClustering().fit(x)
    x[777], labels[1234] = 60, 3
    found, rows = content(explore(model, x, [f"text {row}" for row in range(2400)], labels=labels))
    assert 100 < len(found["rows"]) < 300
    assert found["columns"]["text"] == [f"text {row}" for row in rows[ROW]]
    assert found["strangest"][0]["row"] == 777
    assert {777, 1234} <= set(rows[ROW])
    assert [cluster["size"] for cluster in found["clusters"]] == np.bincount(labels).tolist()


def test_a_single_row_and_rows_with_gaps_are_shown(som):
    assert len(content(explore(som, X[:1], TEXTS[:1]))[0]["rows"]) == 1
    gaps = np.where(np.eye(120, 3), np.nan, X).reshape(10, 12, 3)
    gaps[-1] = np.nan
    found, rows = content(explore(SOM((3, 3), missing=True).fit(X), gaps))
    assert found["columns"]["feature 0"][0] is None
    assert rows[ROW].tolist() == list(range(108))
    assert found["notes"] == ["rows without a value, which are left out: 12"]


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_the_points_of_an_embedding_are_its_own_positions(dim):
    model = EmbeddingSOM(dim=dim).fit(X)
    places = np.array([record[4:6] for record in content(explore(model, X))[0]["rows"]])
    ours, own = pdist(places), pdist(model.positions(X)[:, :2])
    assert ours / ours.max() == pytest.approx(own / own.max(), abs=1e-3)


def test_near_points_are_rows_of_one_kind(som):
    places = np.array([record[4:6] for record in content(explore(som, X))[0]["rows"]])
    assert (KINDS[squareform(pdist(places)).argsort()[:, :6]] == KINDS[:, None]).all()


@pytest.mark.parametrize(
    ("x", "show", "message"),
    [
        (X, TEXTS[1:], "must have 120 rows, as x does, got 119"),
        (X, "text", "must be a column of x"),
        (X, X, r"must be \(N,\)"),
        (X[:0], None, "at least one row"),
    ],
)
def test_bad_input_is_refused(som, x, show, message):
    with pytest.raises(ValueError, match=message):
        explore(som, x, show)


def test_saving_overwrites_nothing_unasked(som, tmp_path):
    made, path = explore(som, X), tmp_path / "map.html"
    path.write_text("mine")
    with pytest.raises(FileExistsError):
        made.save(path)
    made.save(path, overwrite=True)
    assert path.read_text("utf-8") == made.html == explore(som, X).html
