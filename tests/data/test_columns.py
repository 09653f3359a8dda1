"""What a frame's columns become, and how a map scales and fills them."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow
import pytest
import scipy.sparse
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from torchgeosom import GHSOM, GTM, SOM, GeodesicSOM, GrowingSOM, MedianSOM, NeuralGas, cluster, load, save
from torchgeosom.sklearn import SOMTransformer
from torchgeosom.tables.encoder import TableEncoder

Y = np.arange(300) % 3
PLANS = np.array(["Basic", "Plus", "Pro"])[Y]
LIBRARIES = [pd.DataFrame, pl.from_pandas, pyarrow.table]


def customers():
    x = (
        np.random.default_rng(0).normal(size=(300, 2)) * [2, 30]
        + np.array([(30, 500), (50, 500), (30, 800)])[Y]
    )
    return pd.DataFrame(x, columns=["age", "spend"])


def accuracy(som, x):
    return (som.label_units(x, Y).classify(x).numpy() == Y).mean()


def features(frame):
    return TableEncoder.of(frame)(frame, missing=True)[:]


@pytest.mark.parametrize(
    "som",
    [
        SOM((5, 5)),
        MedianSOM((5, 5)),
        GeodesicSOM((4, 4)),
        GTM((5, 5)),
        GHSOM(),
        GrowingSOM(25),
        NeuralGas(25),
    ],
)
def test_a_date_does_not_swamp_a_frame_by_default(som):
    days = pd.to_timedelta(np.random.default_rng(1).integers(365, size=300), "D")
    frame = customers().assign(joined=pd.Timestamp(2024, 1, 1) + days)
    assert accuracy(som.fit(frame), frame) > 0.9


def test_the_setting_wins_and_arrays_stay_as_they_are():
    frame, x = customers(), customers().to_numpy()
    raw, scaled = SOM(4).fit(x).weight, SOM(4).fit(frame).weight
    assert raw.min() > 20 > scaled.max()
    assert_close(SOM(4, standardize=False).fit(frame).weight, raw)
    assert_close(SOM(4, standardize=True).fit(x).weight, scaled)
    assert_close(SOMTransformer(4).fit(x).cluster_centers_, raw.double().numpy(), rtol=1e-4, atol=0)
    assert SOMTransformer(4).fit(frame).cluster_centers_.min() > 20


def test_a_saved_run_resumes_with_its_own_scaling():
    paused = SOM(4, standardize=False).fit(customers(), until=3)
    som = SOM(4)
    som.load_state_dict(paused.state_dict())
    assert_close(som.resume(customers()).weight, paused.resume(customers()).weight)


NAMES = st.lists(st.text(), min_size=18, max_size=18, unique=True) | st.sampled_from(
    [range(18), [f"V{n}" for n in range(18)], ["x", "y", "z", "lat", "lon", *(f"s_{n}" for n in range(13))]]
)


@settings(max_examples=12)
@given(NAMES)
def test_results_survive_renaming_the_columns(names):
    x = (np.random.default_rng(0).normal(size=(90, 17)) + 6 * Y[:90, None]) * np.geomspace(1e-3, 1e5, 17)
    frame = pd.DataFrame(x).assign(plan=PLANS[:90]).set_axis(list("abcdefghijklmnopqr"), axis=1)
    renamed = frame.set_axis(names, axis=1)
    assert torch.equal(SOM(4, epochs=2).fit(renamed).weight, SOM(4, epochs=2).fit(frame).weight)
    assert torch.equal(cluster(renamed), cluster(frame))


def test_the_scale_follows_the_sample_weights():
    x, weight = customers().to_numpy(), np.arange(300) % 4
    padded = np.vstack([x, np.full((200, 2), 9e3)]), np.r_[weight, np.zeros(200)]
    for fit in SOM(3, standardize=True).fit, SOM(3, standardize=True).partial_fit:
        encoder = fit(padded[0], sample_weight=padded[1]).encoder
        assert np.allclose(encoder.centre, x.repeat(weight, 0).mean(0))
        assert np.allclose(encoder.scale, x.repeat(weight, 0).std(0))


@pytest.mark.parametrize(("usual", "strange"), [(0, 1e6), (0, 5), (1e9, 2e9)])
def test_a_change_in_a_constant_column_is_an_anomaly(usual, strange):
    frame = customers().assign(errors=usual)
    som = SOM((4, 4)).fit(frame)
    assert som.anomaly_score(frame.assign(errors=strange)).min() > som.anomaly_threshold(frame)


@pytest.mark.parametrize("metric", ["euclidean", "learning"])
def test_rows_without_a_label_do_not_vote(metric):
    frame, hidden = customers(), np.random.default_rng(0).random(300) < 0.7
    som = SOM((4, 4), metric=metric).fit(frame, labels=pd.Series(PLANS).mask(hidden))
    assert (som.classify(frame) == PLANS).mean() > 0.95
    expected = som.label_units(frame[~hidden], Y[~hidden]).labels
    for y in (
        pd.Series(PLANS, dtype="string").mask(hidden),
        pd.Series(Y, dtype="Int64").mask(hidden),
        pd.Series(PLANS, dtype="category").mask(hidden),
        pl.Series(np.where(hidden, None, PLANS).tolist()),
        [np.nan if gap else str(plan) for gap, plan in zip(hidden, PLANS, strict=True)],
        np.where(hidden, None, Y),
        torch.tensor(np.where(hidden, np.nan, Y)),
    ):
        assert torch.equal(som.label_units(frame, y).labels, expected)
    with pytest.raises(ValueError, match="at least one row"):
        som.label_units(frame, [None] * 300)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", " 2.5", "n/a", None], [1, 2.5, np.nan, np.nan]),
        (["5%", "12.5 %", "-3%", "5%"], [5, 12.5, -3, 5]),
        (["$1,200.50", "-$3", "($4.00)", "3-"], [1200.5, -3, -4, -3]),
        (["1.200,50 €", "3 €", "1.000 €", "\N{MINUS SIGN}2,5 €"], [1200.5, 3, 1000, -2.5]),
        (["0", "1", "2", "3+"], [0, 1, 2, 3]),
        (["1,23,456", "1 000", "1'000", "1e-3"], [123456, 1000, 1000, 0.001]),
    ],
)
def test_text_that_is_numbers_is_read_as_numbers(library, cells, expected):
    assert np.array_equal(features(library(pd.DataFrame({"a": cells * 5})))[:4, 0], expected, equal_nan=True)


@pytest.mark.parametrize(
    "form",
    [
        "2024-03-{:02}",
        "{}/3/2024",
        "{}.03.24",
        "{} Mar 2024",
        "March {}, 2024",
        "Mar-{:02}",
        "9:{:02}",
        "20{:02}-Q1",
        "{} kg",
        "${}.5M",
        "SEK {}",
        "0{:03}",
    ],
)
def test_dates_quantities_and_codes_are_left_out_and_named(form):
    frame = customers().assign(other=[form.format(1 + n % 25) for n in range(300)])
    with pytest.warns(UserWarning, match="left out.*: other"):
        assert TableEncoder.of(frame).features == ["age", "spend"]


@pytest.mark.parametrize(
    "values",
    [
        ["2", "4", "more"],
        ["01", "2A", "2B"],
        ["Jan", "Mar", "May"],
        ["18-24", "25-34", "35+"],
        ["Q1", "Q2", "Q3"],
    ],
)
def test_labels_with_digits_are_categories(values):
    assert TableEncoder.of(pd.DataFrame({"a": values * 9})).categories == {"a": values}


def test_a_saved_model_keeps_a_columns_decimal_mark(tmp_path):
    save(SOM(2).fit(pd.DataFrame({"a": ["1,5", "2,25", "3,125"]})), tmp_path / "som.pt")
    som = load(tmp_path / "som.pt")
    assert_close(som.distances(pd.DataFrame({"a": ["1,500"]})), som.distances(pd.DataFrame({"a": [1.5]})))
    with pytest.raises(TypeError, match=r"'a' must hold numbers.*many"):
        som.predict(pd.DataFrame({"a": ["many"]}))


def test_binned_sparse_and_mixed_columns_are_taken():
    frame = customers()
    binned = frame.assign(band=pd.cut(frame.age, [0, 40, 99]))
    assert TableEncoder.of(binned).features[2:] == ["band = (0, 40]", "band = (40, 99]"]
    assert np.array_equal(features(binned)[:, 3], frame.age > 40)
    sparse, dense = (pd.get_dummies(frame.assign(plan=PLANS), sparse=flag) for flag in (True, False))
    assert np.array_equal(features(sparse), dense.to_numpy(float))
    assert features(pd.DataFrame({"rooms": [1, 2, "3+"]})).tolist() == [[1], [2], [3]]


def test_a_series_is_one_row_matched_by_name():
    frame = customers().assign(plan=PLANS)
    som = SOM((4, 4)).fit(frame)
    for index, row in frame[["plan", "spend", "age"]][:5].iterrows():
        assert_close(som.distances(row), som.distances(frame)[index])
    with pytest.raises(ValueError, match=r"lacks columns.*: age"):
        som.predict(row.rename({"age": "years"}))


def test_categories_match_in_any_case_unless_the_case_tells_them_apart():
    frame = customers().assign(plan=PLANS, genes=np.array(["AA", "Aa", "aa"])[Y])
    som = SOM((4, 4)).fit(frame)
    assert som.encoder.categories["genes"] == ["AA", "Aa", "aa"]
    assert torch.equal(som.distances(frame.assign(plan=frame.plan.str.upper())), som.distances(frame))
    with pytest.warns(UserWarning, match="'genes' has categories.*'aA'"):
        som.predict(frame.assign(genes="aA"))


def test_a_stream_keeps_declared_categories_and_names_others():
    frame = customers().assign(plan=PLANS).sort_values("plan")
    for declared in (
        frame.astype({"plan": "category"}),
        pl.from_pandas(frame).cast({"plan": pl.Enum(PLANS[:3])}),
    ):
        som = SOM((4, 4))
        with warnings.catch_warnings(action="error"):
            for start in range(0, 300, 100):
                som.partial_fit(declared[start : start + 100])
        assert som.encoder.categories == {"plan": ["Basic", "Plus", "Pro"]}
        assert len(set(som.encoder.scale[2:])) == 1
    with pytest.warns(UserWarning, match="'plan' has categories.*'Plus'"):
        SOM(3).partial_fit(frame[:100]).partial_fit(frame[100:200])


@pytest.mark.parametrize("library", LIBRARIES)
def test_impute_fills_the_users_own_frame(library):
    whole = customers().assign(
        plan=PLANS,
        size=pd.Categorical(np.array(["S", "M", "L"])[Y]),
        visits=pd.array(10 * Y, "Int64"),
        paid=pd.array(Y == 1, "boolean"),
        day=pd.Timestamp(2024, 1, 1, tz="Asia/Tokyo") + pd.to_timedelta(100 * Y, "D"),
    )
    holed = whole.mask(np.arange(300)[:, None] % 20 == np.arange(7))
    frame = library(holed)
    filled = SOM((6, 6), missing=True).fit(frame).impute(frame)
    assert type(filled) is type(frame)
    assert pyarrow.table(filled).schema == pyarrow.table(frame).schema
    assert pyarrow.table(frame)["age"].null_count == 15
    filled = pd.DataFrame(pyarrow.table(filled).to_pydict())
    assert (filled.spend == whole.spend)[holed.spend.notna()].all()
    for name in "plan", "size", "paid":
        assert filled[name].tolist() == whole[name].tolist()
    for name, tolerance in ("age", 8), ("spend", 110), ("visits", 3), ("day", pd.Timedelta(days=30)):
        assert ((filled[name] - whole[name]).abs() < tolerance).all()


def test_impute_keeps_the_index_and_fills_what_a_small_frame_lacks():
    frame = customers().assign(plan=PLANS, share=[f"{10 * y}%" for y in Y])
    new = pd.DataFrame(
        {"age": [30, 50], "spend": [800, 500], "plan": None, "share": [None, "11%"], "note": ["a", None]},
        index=["p", "p"],
    )
    filled = SOM((5, 5), missing=True).fit(frame).impute(new)
    assert filled.plan.tolist() == ["Pro", "Plus"]
    assert filled.share.tolist() == pytest.approx([20, 11], abs=2)
    assert filled[["age", "spend", "note"]].equals(new[["age", "spend", "note"]])
    numbered = pd.DataFrame([[30, np.nan], [50, 500]], dtype="Sparse[float]")
    assert SOM(3, missing=True).fit(customers().to_numpy()).impute(numbered).notna().all(axis=None)


class Endless:
    def __len__(self):
        return 2

    def __getitem__(self, index):
        raise AssertionError("an unknown object must not be indexed")


class Annotated(Endless):
    X = obs = None


@pytest.mark.parametrize("matrix", [np.asarray, scipy.sparse.csr_matrix])
def test_an_annotated_matrix_is_used_and_an_unknown_object_is_refused(matrix):
    x, annotated = customers().to_numpy(), Annotated()
    annotated.X = matrix(x)
    assert_close(SOM(3, standardize=True).fit(annotated).weight, SOM(3, standardize=True).fit(x).weight)
    assert np.array_equal(SOMTransformer(3).fit_predict(annotated), SOMTransformer(3).fit_predict(x))
    for unknown in Endless(), [Endless()], Annotated():
        with pytest.raises((TypeError, ValueError), match="x must"):
            SOM(3).fit(unknown)
