"""Table files as people save them: each row keeps its label, and all of a column's cells set its type."""

import csv
import datetime
import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from python_calamine import CalamineWorkbook
from sklearn.metrics import adjusted_rand_score as agreement
from typer.testing import CliRunner
from xlsxwriter import Workbook

from torchgeosom.cli import app
from torchgeosom.tables import read_table
from torchgeosom.tables.frames import positions

pytestmark = pytest.mark.usefixtures("without_gpus")

KINDS = np.arange(120) % 3
FRAME = pd.DataFrame(
    np.random.default_rng(0).normal(size=(120, 2)) + 20 * np.eye(3)[KINDS, :2] + 30, columns=["a", "b"]
).round(2)
LINES = FRAME.to_csv(index=False).splitlines()


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(line, status=0):
    result = CliRunner().invoke(app, ["cluster", "--no-pictures", "-f", *line.split()])
    assert result.exit_code == status, result.output
    return result.output


def used(name, **options):
    table = read_table(Path(name), **options)
    return table.frame(table.choose(None, ()), missing=True).to_pandas()


def records(name, encoding="utf-8", **dialect):
    with Path(name).open(newline="", encoding=encoding) as file:
        return list(csv.reader(file, **dialect))


def write_book(name, sheets, hidden=()):
    with Workbook(name, {"strings_to_formulas": False, "strings_to_urls": False}) as book:
        for title, rows in sheets.items():
            sheet = book.add_worksheet(title)
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
            sheet.hide() if title in hidden else sheet.activate()


def sheet_rows(name):
    with CalamineWorkbook.from_path(name) as book:
        return book.get_sheet_by_index(0, load_merged_cells=False).to_python()


CELLS = st.text('\n\r",;\t| 1.5é', max_size=9) | st.text(st.characters(codec="utf-8"), max_size=5)
ROWS = st.lists(st.tuples(CELLS, CELLS), min_size=3, max_size=12)
SEEDED = settings(
    max_examples=150, derandomize=True, suppress_health_check=[HealthCheck.function_scoped_fixture]
)


@SEEDED
@given(
    ROWS,
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sets(st.integers(0, 12), max_size=2),
)
def test_any_cells_come_back_with_their_own_rows_label(cells, separator, ending, quoting, encoding, blanks):
    rows = [["first", "a", "the\nnote"], *([left, f"{n}.5", right] for n, (left, right) in enumerate(cells))]
    text = ""
    for index, row in enumerate(rows):
        csv.writer(line := io.StringIO(), delimiter=separator, quoting=quoting).writerow(row)
        text += ending * (index in blanks) + line.getvalue().removesuffix("\r\n") + ending
    Path("t.csv").write_bytes(text.encode(encoding))
    table = read_table(Path("t.csv"))
    labels = table.frame(table.choose(["a"], ()), missing=False)["a"].to_numpy().astype(int)
    table.write(Path("out.csv"), "label", labels)
    expected = [
        [*row, label] for row, label in zip(rows, ["label", *map(str, range(len(cells)))], strict=True)
    ]
    assert list(filter(None, records("out.csv", encoding, delimiter=separator))) == expected


@settings(SEEDED, max_examples=25)
@given(ROWS)
def test_any_cells_come_back_from_json_lines_and_workbooks(cells):
    rows = [{"first": left, "a": n + 0.5, "note": right} for n, (left, right) in enumerate(cells)]
    Path("t.jsonl").write_bytes("\n".join(json.dumps(row, ensure_ascii=False) for row in rows).encode())
    write_book("t.xlsx", {"one": [list(rows[0]), *(list(row.values()) for row in rows)]})
    for suffix in "jsonl", "xlsx":
        table = read_table(Path(f"t.{suffix}"))
        labels = table.frame(table.choose(["a"], ()), missing=False)["a"].to_numpy().astype(int)
        table.write(Path(f"out.{suffix}"), "label", labels)
    written = list(map(json.loads, Path("out.jsonl").read_bytes().splitlines()))
    assert written == [row | {"label": n} for n, row in enumerate(rows)]
    assert sheet_rows("out.xlsx")[1:] == [[*row, n] for n, row in enumerate(sheet_rows("t.xlsx")[1:])]


def test_a_line_break_among_unused_numbers_moves_no_label():
    frame = FRAME.assign(phone=[str(5550000 + 7 * n) for n in range(120)])
    frame.loc[7, "phone"] = "5551234\n5559876"
    frame.to_csv("t.csv", index=False)
    run("t.csv -k 3 -o out.csv")
    out = pd.read_csv("out.csv")
    assert out.drop(columns="cluster").equals(frame)
    assert agreement(out.cluster, KINDS) == 1


def test_labels_survive_renaming_the_columns_or_dropping_the_header():
    x = np.random.default_rng(0).normal(size=(120, 17)) + 5 * KINDS[:, None]
    frame = pd.DataFrame(x * np.geomspace(1, 1e4, 17)).round(2).assign(fuel=["gas", "coal"] * 60)
    found = set()
    for header in False, [f"V{n}" for n in range(18)], list("xykabcdefghijlmnop"):
        frame.to_csv("t.csv", index=False, header=header)
        run("t.csv -k 3 -o out.csv")
        found.add(tuple(row[-1] for row in records("out.csv")[-120:]))
    assert len(found) == 1
    assert agreement(found.pop(), KINDS) == 1


@pytest.mark.parametrize("commas", [lambda n: n == 0, lambda n: n > 0, lambda n: 2 * (n % 50 == 9)])
def test_separators_at_the_end_of_some_lines_leave_each_label_under_its_name(commas):
    lines = [f"{7919 * n % 1000 if n else 'id'},{line}{',' * commas(n)}" for n, line in enumerate(LINES)]
    Path("t.csv").write_text("\n".join(lines))
    assert "used: a, b\n" in run("t.csv -k 3 -o out.csv")
    out = pd.read_csv("out.csv")
    assert out[["a", "b"]].equals(FRAME)
    assert agreement(out.cluster, KINDS) == 1


def test_another_separator_inside_every_row_does_not_split_the_file():
    FRAME.assign(rooms=[f"{n};{n % 7}" for n in range(120)]).to_csv("t.csv", index=False)
    assert used("t.csv").equals(FRAME)


def test_a_table_from_r_has_no_name_above_its_row_names():
    frame = FRAME.set_index(FRAME.index.map("car {}".format))
    frame.to_csv("t.txt", sep=" ", quoting=csv.QUOTE_NONNUMERIC, index_label=False)
    run("t.txt -k 3 -o out.txt")
    out = pd.read_csv("out.txt", sep=" ")
    assert out[["a", "b"]].equals(frame)
    assert agreement(out.cluster, KINDS) == 1


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("separator", ",;\t")
def test_a_file_of_categories_alone(header, separator):
    frame = pd.DataFrame(
        {"cap": np.array(["a bell", "b flat", "c dome"])[KINDS], "smell": np.array(list("xyz"))[KINDS]}
    )
    frame.to_csv("t.csv", index=False, header=header, sep=separator)
    assert "120 rows in 3 clusters" in run("t.csv -k 3")


def test_numbers_after_a_long_gap_are_numbers():
    frame = pd.concat([FRAME] * 10, ignore_index=True).assign(late=lambda f: f.a.round().mask(f.index < 1100))
    frame.to_csv("t.csv", index=False)
    assert used("t.csv").equals(frame)


@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t.jsonl"])
def test_amounts_are_numbers_and_dates_are_listed(name):
    n = np.arange(120) % 40
    frame = FRAME.assign(
        off=[f"{v}%" for v in n],
        price=[f"${100 * v:,}" for v in n],
        children=np.array(["0", "1", "2", "3+"])[n % 4],
        joined=[f"{1 + v % 28}/3/2024" for v in n],
    )
    frame.to_csv("t.csv", index=False), frame.to_parquet("t.parquet")
    frame.to_json("t.jsonl", orient="records", lines=True)
    assert np.array_equal(used(name), np.c_[FRAME, n, 100 * n, n % 4])
    assert "used: a, b, off, price, children\nnot used: joined\n" in run(f"{name} -k 3")


def test_pounds_in_an_8_bit_file_are_numbers():
    FRAME.assign(b=FRAME.b.map("£{}".format)).to_csv("t.csv", index=False, encoding="cp1252")
    assert used("t.csv").equals(FRAME)


def test_a_model_of_format_3_finds_the_names_that_it_could_not_decode():
    assert positions(["Größe", "Zoë", "Zoe"], ["Zo\ufffd", "Gr\ufffd\ufffde"]) == [1, 0, -1]
    assert positions(["Zo\ufffd"], ["Zoe", "Zoë"]) == [1]


def test_a_saved_model_decides_the_types_and_names_new_categories():
    frame = FRAME[["a"]].assign(zone=np.array(["01", "2A", "2B"])[KINDS])
    frame.to_csv("all.csv", index=False)
    frame[KINDS == 0].to_csv("part.csv", index=False)
    frame.assign(zone="3C").to_csv("new.csv", index=False)
    frame.assign(a="high").to_csv("words.csv", index=False)
    run("all.csv -k 3 -o a.csv")
    assert "note" not in run("part.csv --model a.pt -o b.csv")
    assert pd.read_csv("b.csv").cluster.tolist() == pd.read_csv("a.csv").cluster[KINDS == 0].tolist()
    assert "'zone' has categories that the model lacks" in run("new.csv --model a.pt -o b.csv")
    assert "column 'a': 'high' is not a number" in run("words.csv --header 1 --model a.pt -o b.csv", 1)


@pytest.mark.parametrize("rows", [6, 120])
def test_a_last_row_of_sums_and_means_is_named(rows):
    frame = FRAME[:rows]
    Path("t.csv").write_text(f"{frame.to_csv()}Total,{frame.a.mean():.1f},{frame.b.sum():.2f}\n")
    assert f"line {rows + 2} is a row of totals" in run("t.csv", 1)


def test_a_long_line_of_json_and_a_binary_column():
    FRAME.assign(text=["x" * 2_200_000, *map(str, range(119))]).to_json(
        "t.jsonl", orient="records", lines=True
    )
    assert len(read_table(Path("t.jsonl")).frame([0, 1], missing=False)) == 120
    FRAME.assign(blob=b"\xff\x00").to_parquet("t.parquet")
    assert "not used: blob" in run("t.parquet -k 3")
    Path("t.jsonl").write_text('{"a": 1} {"a": 2}\n{"a":\n3}\n')
    assert "line 1 is not one whole JSON object" in run("t.jsonl", 1)
    Path("t.jsonl").write_text('{"a": 1}\n{"a": "3+", "b": 2}\n')
    assert used("t.jsonl").equals(pd.DataFrame({"a": [1.0, 3], "b": [np.nan, 2]}))


def test_a_column_of_iso_dates_is_used_if_named():
    FRAME.assign(day=["1970-01-02", "1970-01-03"] * 60).to_csv("t.csv", index=False)
    assert "not used: day" in run("t.csv -k 3")
    assert "used: a, day" in run("t.csv -k 3 --columns a,day")


def test_a_hidden_sheet_is_used_only_if_named_and_the_workbook_is_not_overwritten():
    rates = [["rate", "factor"], *FRAME[:30].to_numpy()]
    write_book("t.xlsx", {"Rates": rates, "Samples": [["a", "b"], *FRAME.to_numpy()]}, hidden=["Rates"])
    before = Path("t.xlsx").read_bytes()
    assert "sheet Samples" in run("t.xlsx -k 3")
    assert "used: rate, factor" in run("t.xlsx -k 3 --sheet rates")
    assert "no sheet 'x'; it has Rates, Samples" in run("t.xlsx --sheet x", 1)
    assert "other sheets" in run(f"t.xlsx -o ../{Path.cwd().name}/t.xlsx", 1)
    assert Path("t.xlsx").read_bytes() == before
    write_book("t.xlsx", {"Rates": rates, "Open": [["a", "b"], *FRAME.to_numpy()]})
    assert "sheet Open" in run("t.xlsx -k 3")
    FRAME.to_csv("t.csv")
    assert "only to a workbook" in run("t.csv --sheet x", 1)


def test_a_workbooks_times_come_back_as_they_were():
    times = {
        "[h]:mm": datetime.timedelta(hours=30),
        "hh:mm": datetime.time(9, 30),
        "d/m/yy": datetime.date(2024, 3, 1),
        "d/m/yy hh:mm": datetime.datetime(2024, 3, 1, 18),
    }
    with Workbook("t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["a", "b", "took", "at", "day", "when"])
        for row, values in enumerate(FRAME.to_numpy(), 1):
            sheet.write_row(row, 0, values)
            for column, (form, value) in enumerate(times.items(), 2):
                sheet.write(row, column, value, book.add_format({"num_format": form}))
    assert "not used: took, at, day, when" in run("t.xlsx -k 3 -o out.xlsx")
    assert sheet_rows("out.xlsx")[1][2:6] == list(times.values())


@pytest.mark.skipif(sys.platform == "win32", reason="it limits the size of files")
def test_a_full_disk_is_one_line_and_leaves_nothing():
    write_book("t.xlsx", {"one": [["a", "b"], *FRAME.to_numpy()]})
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))"
    command = [sys.executable, "-B", "-c", f"{limit}; from torchgeosom.cli import main; main()", "cluster"]
    done = subprocess.run([*command, "t.xlsx", "-o", "out.xlsx"], capture_output=True, text=True)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert "File too large" in done.stderr
    assert list(Path().iterdir()) == [Path("t.xlsx")]
