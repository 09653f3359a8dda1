import io
from pathlib import Path

import pytest
import torch
from PIL import Image, ImageCms, ImageSequence, PngImagePlugin
from typer.testing import CliRunner

from helpers import ramp, soft_disc
from torchgeosom import metrics, quantize, read_image, write_image
from torchgeosom.cli import app, common
from torchgeosom.image import read_frames, read_palette, write_indexed
from torchgeosom.image.color import visible

pytestmark = pytest.mark.usefixtures("without_gpus")


@pytest.fixture(autouse=True)
def image(shaded_balls, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_image(image := shaded_balls(size=60)[0], "in/balls.png")
    return image


def run(line, **options):
    return CliRunner().invoke(app, ["quantize", *line.split()], **options)


def files():
    return {path.as_posix(): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("options", "name", "settings"),
    [
        ("", "in/balls-or8.png", {}),
        ("-k 5 --floyd=0.5", "in/balls-fs8.png", {"colors": 5, "dither": 0.5}),
        ("-k 5 --floyd 1 --nofs --strip --ext .small.gif", "in/balls.small.gif", {"colors": 5}),
        ("-k 5 --ordered", "in/balls-fs8.png", {"colors": 5, "dither": 1, "ordered": True}),
        ("--floyd -k 5", "in/balls-fs8.png", {"colors": 5, "dither": 1}),
        ("--psnr 28 --space rgb -o out.PNG", "out.PNG", {"psnr": 28, "space": "rgb"}),
        (
            "-k 9 --pin 00ff00 --method median -o out",
            "out/balls.png",
            {"colors": 9, "pinned": ["lime"], "method": "median"},
        ),
    ],
)
def test_the_command_matches_the_library_function(image, options, name, settings):
    result, expected = run(f"in/balls.png --export p.gpl {options}"), quantize(image, **settings)
    assert Image.open(name).mode == "P"
    assert torch.equal(read_image(name), expected.image)
    assert torch.equal(read_palette("p.gpl")[:, :3], expected.palette)
    assert f"PSNR {metrics.psnr(image, expected.image):.2f} dB" in result.stdout
    assert f"-> {Path(name).stat().st_size:,} bytes" in result.stdout


def test_pipes(image):
    content = Path("in/balls.png").read_bytes()
    for line in "- -k 7", "in/balls.png -k 7 -o -", "- -k 7 --format gif":
        result = run(line, input=content)
        assert torch.equal(read_frames(result.stdout_bytes).images[0], quantize(image, 7).image)
        assert "7 colours" in result.stderr


def test_a_larger_result_can_be_skipped():
    Image.open("in/balls.png").save("small.jpg", quality=5)
    assert "so skipped" in run("small.jpg --skip-if-larger").stdout
    assert not Path("small-or8.png").exists()
    assert run("small.jpg --skip-if-larger -o -").stdout_bytes == Path("small.jpg").read_bytes()


def test_one_bad_file_does_not_stop_a_folder(image, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)  # so that worker processes run
    for number in range(4):
        write_image(image.roll(number, 0), f"in/deep/{number}.bmp")
    write_image(image, "in/balls.tif")
    Path("in/cut.png").write_bytes(Path("in/balls.png").read_bytes()[:999])
    result = run("in -o in/out -k 4")
    assert result.exit_code == 3
    assert result.stdout.endswith("5 files done, 2 failed\n")
    assert "taken by in/balls.png" in result.stderr
    assert "cut.png: image file is truncated" in result.stderr
    assert torch.equal(read_image("in/out/deep/2.png"), quantize(image.roll(2, 0), 4).image)
    before = files()
    assert run("in -o in/out -k 4").exit_code == 1
    assert run("in -o in/out -k 4 --force").stdout == result.stdout
    assert files() == before


def test_a_shared_palette_is_the_same_bytes_in_each_file():
    write_image(ramp((40, 0, 0), (255, 0, 0), 9, 200), "red.png")
    write_image(ramp((0, 0, 40), (0, 0, 255), 30, 70), "blue.png")
    assert run("red.png blue.png --shared -k 16 --export p.hex").exit_code == 0
    palette = read_palette("p.hex")[:, :3].flatten().tolist()
    assert Image.open("red-or8.png").getpalette() == Image.open("blue-or8.png").getpalette() == palette
    assert metrics.psnr(read_image("blue.png"), read_image("blue-or8.png")) > 30
    assert run("blue.png --map p.hex -o again.png").exit_code == 0
    assert Path("again.png").read_bytes() == Path("blue-or8.png").read_bytes()


def test_alpha_is_kept_in_png_and_thresholded_in_gif():
    write_image(disc := soft_disc(), "disc.png")
    assert run("disc.png -o a.png").exit_code == run("disc.png -o a.gif").exit_code == 0
    assert torch.equal(read_image("a.png"), quantize(disc).image)
    assert torch.equal(read_image("a.gif")[3] == 255, disc[3] > 127)


def test_a_rotated_file_with_a_profile_looks_the_same(image):
    srgb, exif = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(), Image.Exif()
    swapped = srgb.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    exif[0x0112] = 6
    Image.open("in/balls.png").transpose(Image.Transpose.ROTATE_90).save(
        "a.png", exif=exif, icc_profile=swapped
    )
    run("a.png -o b.png")
    assert metrics.psnr(read_image("b.png"), image.flip(0)) > 35
    assert not Image.open("b.png").info


def test_png_gamma_is_preserved():
    (chunks := PngImagePlugin.PngInfo()).add(b"gAMA", (100_000).to_bytes(4))
    Image.open("in/balls.png").save("a.png", pnginfo=chunks)
    assert Image.open(io.BytesIO(run("a.png -o -").stdout_bytes)).info == {"gamma": 1}


@pytest.mark.parametrize("source", ["a.gif", "a.png", "a.webp"])
@pytest.mark.parametrize("target", ["b.gif", "b.png"])
@pytest.mark.parametrize("clear", [False, True])
def test_an_animation_keeps_its_frames_and_timing(source, target, clear):
    frames = [Image.new("RGBA", (20, 10), (0, 0, 0, 0) if clear else "white") for _ in range(4)]
    for step, frame in enumerate(frames):
        frame.paste((60 * step, 99, 0, 255), (5 * step, 2, 5 * step + 5, 7))
    options = {"disposal": 2} if source == "a.gif" else {"lossless": True}
    frames[0].save(
        source, save_all=True, append_images=frames[1:], duration=[50, 100, 150, 200], loop=3, **options
    )
    assert run(f"{source} -o {target}").exit_code == 0
    before, after = read_frames(source), read_frames(target)
    assert (after.durations, after.plays) == ([50, 100, 150, 200], before.plays)
    assert torch.equal(
        *(
            visible(one.images.transpose(0, 1)) / (255 if one.images.shape[1] == 3 else 1)
            for one in (before, after)
        )
    )


def test_the_pixel_limit_counts_every_frame(image, monkeypatch):
    write_indexed(quantize(torch.stack([image, ~image]), shared=True), "two.gif")
    monkeypatch.setattr(common, "MAX_PIXELS", 7000)
    assert "2 frames exceed the limit of 7000" in run("two.gif").stderr


def test_a_truncated_gif_gives_a_one_line_error(image):
    write_indexed(quantize(torch.stack([image, ~image])[..., :6, :6], 4, shared=True), "two.gif")
    content = Path("two.gif").read_bytes()
    for length in range(0, len(content), 3):
        assert isinstance(run("-", input=content[:length]).exception, SystemExit | None)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("absent.png", "No such file"),
        ("in/balls.png -o in/balls.png", "exists; pass --force"),
        ("in/balls.png --ext .png", "exists; pass --force"),
        ("in/balls.png -o a.jpg", "end the name in .png or .gif"),
        ("in -o a.png", "name a folder"),
        ("in -o -", "one image"),
        ("64 in/balls.png", "-k 64"),
        ("in/balls.png --pin rouge", "got 'rouge'"),
        ("in/balls.png --map in/balls.png", "256 colours at most"),
        ("in/balls.png --logdir in/balls.png/logs", "Not a directory"),
        ("in/balls.png --export p.aco", "suffix must be one of"),
    ],
)
def test_an_error_is_one_line_and_changes_no_file(line, message):
    before, result = files(), run(line)
    assert (result.exit_code, len(result.stderr.splitlines())) == (1, 1)
    assert message in result.stderr
    assert files() == before


def test_every_public_format_round_trips(data):
    assert run(f"{data}/formats --ext .x.png -o out").exit_code == 0
    for path in (data / "formats").rglob("*"):
        if path.suffix in (".png", ".jpg", ".tif", ".webp", ".bmp", ".gif"):
            copy = Path("out", path.relative_to(data / "formats")).with_suffix(".x.png")
            before, after = (visible(read_frames(one).images.transpose(0, 1)) for one in (path, copy))
            assert metrics.psnr(before, after) > 24, path


def moving_squares(background):
    frames = background.repeat(8, 1, 1, 1)
    for step, frame in enumerate(frames):
        frame[:, 2:6, 3 * step : 3 * step + 4] = frame[:, -6:-2, 3 * step + 30 : 3 * step + 34] = 255
    return frames


@pytest.mark.parametrize("suffix", ["gif", "png"])
@pytest.mark.parametrize("colors", [16, 200])
@pytest.mark.parametrize("transparent_corner", [False, True])
def test_an_animation_stores_only_what_changes(suffix, colors, transparent_corner):
    frames = moving_squares(torch.randint(256, (3 + transparent_corner, 90, 90), dtype=torch.uint8))
    frames[:, 3:] = 255
    frames[:, 3:, 40:50, :9] = 0
    write_indexed(result := quantize(frames, colors, shared=True), f"all.{suffix}")
    write_indexed(quantize(frames[0], colors), f"one.{suffix}")
    assert Path(f"all.{suffix}").stat().st_size < 1.5 * Path(f"one.{suffix}").stat().st_size
    assert torch.equal(read_frames(f"all.{suffix}").images[:, : len(frames[0])], result.image)


@pytest.mark.parametrize("alpha", [100, 255])
def test_frames_that_differ_in_alpha_alone_all_survive(alpha):
    frames = torch.zeros(4, 4, 8, 8, dtype=torch.uint8)
    frames[range(4), 3, range(4)] = alpha
    pictures = [Image.fromarray(frame.permute(1, 2, 0).numpy()) for frame in frames]
    pictures[0].save("a.png", save_all=True, append_images=pictures[1:])
    assert run("a.png -o b.png").exit_code == 0
    assert torch.equal(read_frames("b.png").images, frames)


def test_ten_millisecond_frames_play_as_a_browser_showed_them():
    first, second = (Image.new("RGB", (4, 4), color) for color in ("red", "blue"))
    first.save("a.gif", save_all=True, append_images=[second], duration=[10, 30])
    run("a.gif -o b.gif")
    assert [frame.info["duration"] for frame in ImageSequence.Iterator(Image.open("b.gif"))] == [100, 30]


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif"])
def test_the_resolution_is_kept(name):
    Image.open("in/balls.png").save(name, dpi=(144, 300))
    run(f"{name} -o b.png")
    assert Image.open("b.png").info["dpi"] == pytest.approx((144, 300), abs=0.02)


def test_a_looping_link_or_a_long_name_fails_alone(image):
    Path("in/loop.png").symlink_to("loop.png")
    write_image(image, f"in/{'n' * 250}.png")
    result = run("in -k 4")
    assert (result.exit_code, len(result.stderr.splitlines())) == (3, 2)
    assert "loop.png" in result.stderr
    assert "n" * 250 in result.stderr
    assert {path.name for path in Path("in").glob("[.b]*")} == {"balls.png", "balls-or8.png"}
