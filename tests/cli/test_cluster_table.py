import json
import re
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.parquet
import pytest
from sklearn.metrics import adjusted_rand_score as agreement
from typer.testing import CliRunner
from xlsxwriter import Workbook

from torchgeosom.cli import app
from torchgeosom.tables import read_table

pytestmark = pytest.mark.usefixtures("without_gpus")

KINDS = np.arange(90) % 3
VALUES = (np.random.default_rng(0).normal(size=(90, 2)) + 20 * np.eye(3)[KINDS, :2]).round(2) * [100, 100.5]
FRAME = pd.DataFrame(
    {
        "id": 7 * np.arange(90),
        "name": [f'=Zoë "{n}", x;\ny' for n in range(90)],
        "a": VALUES[:, 0],
        "b": VALUES[:, 1],
    }
).round(2)
CLEAN = FRAME.to_csv(index=False, lineterminator="\n")
FORMS = {
    "clean": CLEAN.encode(),
    "tabs": FRAME.to_csv(index=False, sep="\t").encode(),
    "decimal commas": FRAME.to_csv(index=False, sep=";", decimal=",").encode(),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=",").encode(),
    "bare decimal commas": FRAME[["a", "b"]].to_csv(index=False, header=False, sep=";", decimal=",").encode(),
    "thousands": FRAME.to_csv(index=False, float_format="{:,.2f}".format).encode(),
    "mark and CRLF": FRAME.to_csv(index=False, lineterminator="\r\n").encode("utf-8-sig"),
    "latin-1": CLEAN.encode("latin-1"),
    "title": f"Survey of 2024\n\n{CLEAN}".encode(),
    "padded title and blank rows": f"Survey,,,\n,,,\n{CLEAN}\n,,,\n\n".encode(),
    "index and numbered header": pd.DataFrame(FRAME[["a", "b"]].to_numpy()).to_csv().encode(),
    "spaces": FRAME[["a", "b"]].to_csv(index=False, header=False, sep=" ").encode(),
    "codes": FRAME.assign(userid=KINDS, town=[f"0{n}11" for n in KINDS]).to_csv(index=False).encode(),
    "padded columns": "".join(
        f"{line},,,\n" for line in FRAME[["a", "b"]].to_csv(index=False).splitlines()
    ).encode(),
    "trailing spaces": "".join(
        f" {a}  {b}{' ' * (n % 3)}\n" for n, (a, b) in enumerate(VALUES.round(2))
    ).encode(),
    "a long cell": FRAME.assign(name=["x" * 200_000, *FRAME.name[1:]]).to_csv(index=False).encode(),
    "quotes inside a cell": "".join(
        ["song\ta\tb\n", *(f'"Heroes" take {a}\t{a}\t{b}\n' for a, b in VALUES.round(2))]
    ).encode(),
    "no last line break": CLEAN.rstrip().encode(),
}


@pytest.fixture(autouse=True)
def _table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("t.csv").write_bytes(CLEAN.encode())


def numbers(table, *ignored):
    return table.frame(table.choose(None, ignored), missing=False).to_pandas().to_numpy()


def run(line):
    return CliRunner().invoke(app, ["cluster", *line.split()])


@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_numbers_and_keeps_its_bytes(content):
    Path("form.CSV").write_bytes(content)
    table = read_table(Path("form.CSV"))
    assert np.array_equal(numbers(table), FRAME[["a", "b"]])
    table.write(Path("out.csv"), "@", np.full(90, 987654321))
    written = Path("out.csv").read_bytes()
    separator = written[written.index(b"987654321") - 1 :][:1]
    assert written.count(b"987654321") == 90
    assert written.replace(separator + b"987654321", b"").replace(separator + b"@", b"") == content


def test_a_table_is_clustered_and_its_model_labels_another():
    result = run("t.csv")
    assert "used: a, b\nnot used: id, name\nscaling: " in result.stdout
    assert result.stdout.endswith("t-clusters/clusters.csv: 90 rows in 3 clusters\n")
    out = pd.read_csv("t-clusters/clusters.csv")
    assert out.drop(columns="cluster").equals(FRAME)
    assert agreement(out.cluster, KINDS) == 1
    assert Path("t-clusters/map.png").exists()

    out[["b", "cluster", "a"]][:5].to_csv("new.tsv", sep="\t", index=False)
    assert run("new.tsv --model t-clusters/model.pt -o labelled.tsv").exit_code == 0
    new = pd.read_csv("labelled.tsv", sep="\t")
    assert new.cluster_2.equals(new.cluster)
    assert "exists; pass --force" in run("t.csv").stderr


def test_parquet_with_embeddings_and_arrays():
    FRAME[["id", "name"]].assign(vector=list(VALUES)).to_parquet("t.parquet")
    np.save("t.npy", VALUES.astype(np.float32))
    for line in "t.parquet -o a.parquet", "t.npy -o b.npy", "t.npy -o c.csv":
        assert run(f"{line} -k 3 --no-pictures").exit_code == 0
    a, b, c = pd.read_parquet("a.parquet"), np.load("b.npy"), pd.read_csv("c.csv")
    assert a.name.equals(pd.read_parquet("t.parquet").name)
    assert np.array_equal(b[:, :2], np.load("t.npy"))
    assert agreement(a.cluster, KINDS) == agreement(b[:, 2], KINDS) == agreement(c.cluster, KINDS) == 1


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("w\trent\n81,9\t1.414\n61,4\t2.458\n", [[81.9, 1414], [61.4, 2458]]),
        ('w,rent\n"81,9",958\n"61,4",1.448\n', [[81.9, 958], [61.4, 1448]]),
        (",a\n0,20.13\n1,29.87\n2,40.64\n", [[20.13], [29.87], [40.64]]),
    ],
)
def test_the_other_columns_settle_a_doubtful_mark_and_a_series_has_a_header(content, expected):
    Path("t.csv").write_text(content)
    assert numbers(table := read_table(Path("t.csv"))).tolist() == expected
    assert "column 1" not in table.names


def write_workbook(name):
    with Workbook(name, {"strings_to_formulas": False}) as book:
        book.add_worksheet("empty")
        sheet = book.add_worksheet("survey")
        sheet.write(0, 0, "A title")
        for row, cells in enumerate([FRAME.columns, *FRAME.to_numpy()], 2):
            sheet.write_row(row, 0, cells)


FILES = {
    "t.csv.gz": (partial(FRAME.to_csv, index=False), pd.read_csv),
    "t.tsv": (
        partial(FRAME.to_csv, index=False, sep="\t", encoding="utf-16"),
        partial(pd.read_csv, sep="\t", encoding="utf-16"),
    ),
    "t.jsonl": (partial(FRAME.to_json, orient="records", lines=True), partial(pd.read_json, lines=True)),
    "t.xlsx": (write_workbook, partial(pd.read_excel, engine="calamine", header=2)),
}


@pytest.mark.parametrize("name", FILES)
def test_other_formats_come_back_with_their_cells(name):
    write, read = FILES[name]
    write(name)
    assert run(f"{name} --no-pictures").exit_code == 0
    out = read(f"t-clusters/clusters{name[1:]}")
    pd.testing.assert_frame_equal(out.drop(columns="cluster"), FRAME, check_dtype=False)
    assert agreement(out.cluster, KINDS) == 1


@pytest.mark.parametrize("kind", ["tensor", "int8", "one missing"])
def test_parquet_embeddings_of_any_type(kind):
    vectors = (VALUES / 25).astype(np.int8)
    column = {
        "tensor": pyarrow.FixedShapeTensorArray.from_numpy_ndarray(vectors.astype(np.float32)),
        "int8": pyarrow.array(list(vectors)),
        "one missing": pyarrow.array([*vectors[:7], None, *vectors[8:]]),
    }[kind]
    pyarrow.parquet.write_table(pyarrow.table({"e": column}), "t.parquet")
    result = run("t.parquet --no-pictures -k 3")
    assert ("row 8, column 'e', is empty" if kind == "one missing" else "used: e[0], e[1]") in result.output


def report(path):
    return json.loads(re.search(r'id="content">(.*?)</script>', Path(path).read_text("utf-8"))[1])


def test_the_report_describes_the_clusters_and_the_strangest_rows():
    frame = FRAME[["a", "b"]].assign(shop=np.array(["web", "x", "y"])[KINDS])
    frame.loc[17, "b"] = -9999
    frame.to_csv("shops.csv", index=False)
    assert "as categories: shop" in run("shops.csv").stdout
    found = report("shops-clusters/report.html")
    assert any({"shop is web", "high a"} <= set(cluster["phrases"]) for cluster in found["clusters"])
    assert "line 19" in found["rows"][found["strangest"][0]["row"]]
    assert "as categories: shop" in found["notes"]


def test_show_chooses_what_stands_for_a_row_in_the_report():
    Path("t.csv").write_bytes(FORMS["decimal commas"])
    for options, captions in ("", ["name"]), ("--show ID,b --show a", ["id", "b", "a"]):
        assert run(f"t.csv --force {options}").exit_code == 0
        fields = (found := report("t-clusters/report.html"))["fields"]
        assert [field["name"] for field in fields if field["caption"]] == captions
        first = dict(zip([field["name"] for field in fields], found["rows"][0][-4:], strict=True))
        assert first == FRAME.iloc[0].to_dict()
    assert "there is no column 'nome'" in run("t.csv --force --show nome").stderr
    assert "--show does not apply with --no-pictures" in run("t.csv --show name --no-pictures").stderr
    assert "--show does not apply to a folder" in run(". --show name").stderr


def test_an_empty_cell_is_named_or_imputed():
    frame = FRAME[["a", "b"]].assign(c=FRAME.a - FRAME.b)
    frame.loc[4, "b"] = np.nan
    frame.to_csv("gap.csv", index=False)
    assert "line 6, column 'b', is empty" in run("gap.csv").stderr
    assert "imputed: 1 empty cell" in run("gap.csv --missing --no-pictures -o out.csv").stdout
    out = pd.read_csv("out.csv")
    assert np.isnan(out.b[4])
    assert agreement(out.cluster, KINDS) == 1


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (b"", "", "no rows"),
        ("a,b\n1,2\n".encode("utf-16-le"), "", "UTF-16 without"),
        (b"a;b;c\n1,5;2.5;1.414\n2,5;3.5;2.458\n", "", "column 'c' could be"),
        (b"a,b\n1,2\n3,4,5\n6,7\n", "", "line 3 has 3 cells"),
        (b"a,b\n1,2\n3,4\n5,6 kg\n", "", "line 4, column 'b': '6 kg'"),
        (b"a,b\nx,y\n3,4\n5,6\n8,9\n", "", "line 2, column 'a': 'x'"),
        (b"a,b\n-,2\n3,4\n5,6\n", "", "line 2, column 'a', is empty"),
        (b"land,2019,2020\nx,3.5,4\ny,5,8\n", "", "--header 1"),
        (b"a\n20,38\n21,5\n3,25\n", "", "one number or two"),
        (b'a,b,note\n1,2,x\n3,4,"oops\n5,6,y\n', "", "mark on line 3"),
        (b'a,b,note\n1,2,x\n3,4,"\n5,6,"\n7,8,x\n', "", "mark on line 3"),
        (b"a,b\n1,2\n3,5\n4,9\n8,16\n", "", "row of totals"),
        (b"a\tb\n900\t2\n1.313\t4\n", "", "--decimal"),
        (b"a;b\n1,5;2\n3.5;4\n", "", "'3.5' is not a number with a decimal ','"),
        (b"a\tb\n1,500\t2\n3,250\t4\n", "", "--decimal"),
        (b"a,b\n1,2\n3,inf\n", "", "line 3, column 'b', is infinite"),
        (b"a,b\n1,2\n3,4\n", "--columns a,z", "no column 'z'"),
        (b"a,b\n1,2\n3,4\n", "-k 3", "n_clusters"),
        (b"a,b\n1,2\n3,4\n", "--blend 1", "does not apply to a table"),
        (b"a,b\n1,2\n3,4\n", "-o out.npy", "is written as .csv"),
    ],
)
def test_an_error_is_one_line_and_writes_nothing(content, options, message):
    Path("t.csv").write_bytes(content)
    result = run(f"t.csv {options}")
    assert (result.exit_code, len(result.stderr.splitlines())) == (1, 1)
    assert message in result.stderr
    assert list(Path().iterdir()) == [Path("t.csv")]


def test_options_resolve_an_ambiguous_header_and_decimal_mark():
    Path("t.csv").write_text("land;2019;2020;odd\nx;1,500;4;1\ny;2,250;8;?!\nz;3,000;9;2\n")
    table = read_table(Path("t.csv"), decimal=",", header=1)
    assert numbers(table, "ODD").tolist() == [[1.5, 4], [2.25, 8], [3, 9]]


def test_a_pickled_array_is_not_opened():
    np.save("objects.npy", np.array([[{}]]), allow_pickle=True)
    assert "cannot read objects.npy" in run("objects.npy").stderr
