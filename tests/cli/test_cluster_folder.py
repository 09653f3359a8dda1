import csv
from pathlib import Path

import pytest
import timm
import torch
from PIL import Image
from typer.testing import CliRunner

from torchgeosom import SOM, ColorLayout, load, read_image, save
from torchgeosom.cli import app
from torchgeosom.image.collection import descriptors as collection

pytestmark = pytest.mark.usefixtures("without_gpus")

COLORS = {"red": (200, 40, 30), "green": (40, 170, 60), "blue": (30, 50, 210)}


def paint(folder, count):
    """Noisy pictures of three colours, in mixed sizes and formats, with each one's colour in its name."""
    for number in range(count):
        name, color = list(COLORS.items())[number % 3]
        path = Path(
            folder, "deep" * (number % 2), f"{name}{number}.{['png', 'JPG', 'webp', 'bmp'][number % 4]}"
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        values = torch.tensor(color) + 6 * torch.randn(3) + 12 * torch.randn(3, 3, 3)
        Image.fromarray(values.clamp(0, 255).byte().numpy()).resize((20 + number % 5 * 30, 40)).save(path)


def run(line):
    return CliRunner().invoke(app, ["cluster", *line.split()])


def table(folder):
    with Path(folder, "clusters.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def groups(folder):
    return {(Path(row["file"]).name[0], row["cluster"]) for row in table(folder)}


@pytest.fixture(autouse=True)
def _photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paint("photos", 36)


def test_a_folder_is_clustered_and_the_model_assigns_new_images():
    result = run("photos --method ovmmsom --logdir runs")
    assert (result.exit_code, result.stdout) == (0, "photos-clusters: 36 images in 3 clusters\n")
    out = Path("photos-clusters")
    sheets = [f"cluster-{number}.png" for number in range(3)]
    assert sorted(path.name for path in out.iterdir()) == [
        *sheets,
        "clusters.csv",
        "map.png",
        "model.pt",
        "report.html",
    ]
    assert len(groups(out)) == 3
    som = load(out / "model.pt")
    for row in table(out):
        assert som.predict(ColorLayout()(read_image(Path("photos", row["file"])))) == int(row["unit"])
    for letter, number in groups(out):
        assert read_image(out / f"cluster-{number}.png").float().mean((1, 2)).argmax() == "rgb".index(letter)
    assert list(Path("runs").glob("*tfevents*"))

    paint("new", 6)
    assert run("new --model photos-clusters/model.pt --no-pictures").exit_code == 0
    assert groups("new-clusters") == groups(out)


@pytest.mark.parametrize("count", [1, 18, 150])
def test_folders_of_any_size(count):
    paint("some", count)
    assert run("some -o out --no-pictures").exit_code == 0
    assert len({number for _, number in groups("out")}) == len(groups("out")) == min(count, 3)


@pytest.mark.parametrize("count", [1, 2, 7, 20])
def test_a_given_count_is_met(count):
    assert run(f"photos -o out -k {count} --no-pictures").exit_code == 0
    assert {row["cluster"] for row in table("out")} == set(map(str, range(count)))


def test_an_encoder_describes_the_images_and_its_model_needs_it_again():
    timm.models.save_for_hf(timm.create_model("test_resnet"), "net", safe_serialization=True)
    Path("photos/cut.png").write_bytes(b"")
    assert run("photos -o out -k 3 --encoder local-dir:net").exit_code == 3
    assert len(groups("out")) == 3
    assert len(load("out/model.pt").columns) > 12
    assert "needs the --encoder" in run("photos -o again --model out/model.pt").stderr
    run("photos -o again --model out/model.pt --encoder local-dir:net --no-pictures")
    assert table("again") == table("out")


def test_the_default_method_is_the_geodesic_one():
    first, *_, last = run("photos -o out --logdir runs").stdout.splitlines()
    assert first.startswith("plausible counts: 3 (")
    assert last == "out: 36 images in 3 clusters"
    assert list(Path("runs").glob("*tfevents*"))
    assert len(groups("out")) == 3
    assert run("photos -o again --model out/model.pt --no-pictures").exit_code == 0
    assert table("again") == table("out")


def test_the_blend_can_be_chosen():
    result = run("photos -o out --blend auto --shape 4x5 --no-pictures")
    assert f"the best blend is {load('out/model.pt').blend:g}" in result.stdout


def test_an_unreadable_file_is_named_and_skipped():
    Path("photos/cut.png").write_bytes(Path("photos/red0.png").read_bytes()[:60])
    Path("photos/phone.heic").write_text("?")
    Path("photos/notes.txt").touch()
    Path("photos/._red0.png").touch()
    Path("photos/deep/loop").symlink_to("..")
    Path("photos/=1+1.png").write_bytes(Path("photos/red0.png").read_bytes())
    result = run("photos -o out --no-pictures")
    assert result.exit_code == 3
    assert "37 images in 3 clusters; 2 files unreadable; 1 other file ignored" in result.stdout
    assert [line.split(":")[1].split("/")[-1] for line in result.stderr.splitlines()] == [
        "cut.png",
        "phone.heic",
    ]
    assert table("out")[0]["file"] == "./=1+1.png"


def test_results_are_replaced_only_by_force_and_never_read_as_images():
    assert run("photos -o photos/out -k 4").exit_code == 0
    Path("photos/out/mine.txt").touch()
    assert "exists; pass --force" in run("photos -o photos/out").stderr
    assert "36 images in 2 clusters" in run("photos -o photos/out -k 2 --force").stdout
    assert len(list(Path("photos/out").glob("cluster-*"))) == 2
    assert Path("photos/out/mine.txt").exists()


def test_parallel_descriptors_match_serial_ones(monkeypatch):
    paths = collection.find_images("photos").images
    alone = collection.describe(paths)
    monkeypatch.setattr(collection, "_BYTES_FOR_WORKERS", 0)
    assert torch.equal(collection.describe(paths).descriptors, alone.descriptors)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("absent", "absent does not exist"),
        ("empty", "no readable image"),
        ("photos -o photos", "a folder of their own"),
        ("photos -k 37", "from 1 to 36"),
        ("photos -k 37 --method ovmmsom", "36 clusters at most"),
        ("photos --encoder no_such_network", "cannot load the encoder"),
        ("photos --shape 9", "ROWSxCOLUMNS"),
        ("photos --blend 2", "from 0 to 1"),
        ("photos --model photos/red0.png", "not a saved torchgeosom model"),
        ("photos --model other.pt", "not a model of image clusters"),
        ("photos --model other.pt -k 2", "trains nothing"),
    ],
)
def test_an_error_is_one_line_and_writes_nothing(line, message):
    Path("empty").mkdir()
    save(SOM(2).fit(torch.rand(5, 3)), "other.pt")
    before, result = set(Path().rglob("*")), run(line)
    assert (result.exit_code, len(result.stderr.splitlines())) == (1, 1)
    assert message in result.stderr
    assert set(Path().rglob("*")) == before
