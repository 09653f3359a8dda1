import argparse
import re
import shlex
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

import torchgeosom
from torchgeosom import write_image
from torchgeosom.cli import app

ROOT = Path(__file__).parents[1]
PAGES = {
    page: page.read_text("utf-8") for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
}


def blocks(language):
    found = {
        page.name: re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL) for page, text in PAGES.items()
    }
    return {name: "\n".join(code) for name, code in found.items() if code}


EXAMPLES = blocks("python")
COMMANDS = {
    name: lines
    for name, code in blocks("sh").items()
    if (lines := re.findall(r"(?:^|bin/)torchgeosom (.*)", code, re.M))
}


@pytest.mark.parametrize("page", EXAMPLES)
def test_a_pages_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile(EXAMPLES[page], page, "exec"), {"__name__": "example"})


@pytest.mark.parametrize("page", COMMANDS)
def test_a_pages_commands_run(page, tmp_path, monkeypatch, shaded_balls):
    monkeypatch.chdir(tmp_path)
    for name in "photo.jpg", "in.png", "new/a.png":
        write_image(shaded_balls(size=24)[0], name)
    for number in range(110 if page == "clustering.md" else 2):
        write_image(torch.rand(3, 4, 4), f"photos/{number}.png")
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["a", "b"])
    table.to_parquet("vectors.parquet")
    for name in "table", "sales", "new":
        table.to_csv(f"{name}.csv")
    for line in COMMANDS[page]:
        line, piped, _ = line.partition(" < in.png")
        given = Path("in.png").read_bytes() if piped else None
        done = CliRunner().invoke(app, shlex.split(line, comments=True), given, catch_exceptions=False)
        assert done.exit_code == 0, f"{line}: {done.output}"


def test_the_scripts_take_the_options_that_are_shown(monkeypatch):
    """test_scripts.py and test_distributed.py run them, on smaller inputs."""
    lines = re.findall(r"scripts/(\w+)\.py(.*)", "\n".join(blocks("sh").values()))
    assert {name for name, _ in lines} == {path.stem for path in ROOT.glob("scripts/*.py")}
    parse = argparse.ArgumentParser.parse_args
    monkeypatch.setattr(
        argparse.ArgumentParser, "parse_args", lambda parser: sys.exit(parse(parser) and "parsed")
    )
    for name, options in lines:
        monkeypatch.setattr(sys, "argv", [name, *options.replace("[JOB ...]", "som").split()])
        with pytest.raises(SystemExit, match="parsed"):
            import_module(name).main()


def test_the_api_page_has_every_public_name():
    shown = set(re.findall(r"`([\w.]+)", PAGES[ROOT / "docs/api.md"]))
    public = {name: getattr(torchgeosom, name) for name in torchgeosom.__all__}
    names = {name for name, value in public.items() if callable(value)}
    for module in "analysis", "callbacks", "clustering", "geometry", "image", "metrics", "ops", "rules":
        names |= {f"{module}.{name}" for name in public[module].__all__ if name not in public}
    assert names <= shown


def test_every_link_leads_to_a_page_and_a_heading():
    for page, text in PAGES.items():
        for target, anchor in re.findall(
            r"\]\((?!https:)([^)#]*)#?([^)]*)\)", re.sub(r"```.*?```", "", text, flags=re.DOTALL)
        ):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name}: {target}"
            headings = re.findall(r"^#+ (.*)", PAGES.get(path, ""), re.M)
            anchors = {re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings}
            assert anchor in {"", *anchors}, f"{page.name}: {target}#{anchor}"


def test_ci_runs_the_readmes_test_command():
    assert (ROOT / ".ci/run").read_text().splitlines()[-1] in PAGES[ROOT / "README.md"]
