"""Photographs, tables cut from them, labelled sets and generated rows."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from torchgeosom import read_image
from torchgeosom.image import sample_photograph


def photographs(data: Path | None) -> list[Path]:
    if data is None:
        return [sample_photograph()]
    folder = data / "photos" if (data / "photos").is_dir() else data
    paths = sorted(path for path in folder.glob("*") if path.suffix.lower() in (".png", ".jpg", ".jpeg"))
    if not paths:
        raise SystemExit(f"error: there is no PNG or JPEG file in {folder}")
    return paths


def photograph(path: Path, megapixels: float) -> Tensor:
    image = read_image(path)[None, :3]
    factor = (megapixels * 1e6 / image[0, 0].numel()) ** 0.5
    if abs(factor - 1) > 0.05:
        image = torch.nn.functional.interpolate(image, scale_factor=factor, mode="bicubic", antialias=True)
    return image[0]


def colours(image: Tensor) -> int:
    red, green, blue = image.int()
    return len((red << 16 | green << 8 | blue).unique())


def by_colours(data: Path | None) -> list[Path]:
    """The photographs with the fewest and the most colours."""
    paths = sorted(photographs(data), key=lambda path: colours(photograph(path, 0.4)))
    return list(dict.fromkeys([paths[0], paths[-1]]))


def patches(data: Path | None, count: int, side: int) -> Tensor:
    """`count` rows of `3 * side^2` features: squares at random places in all the photographs."""
    paths, generator, parts = photographs(data), torch.Generator().manual_seed(side), []
    for path in paths:
        squares = read_image(path)[:3].unfold(1, side, 1).unfold(2, side, 1).permute(1, 2, 0, 3, 4)
        y, x = (torch.randint(n, (-(-count // len(paths)),), generator=generator) for n in squares.shape[:2])
        parts.append(squares[y, x].flatten(1))
    return torch.cat(parts)[:count] / 255


def labelled_sets(data: Path | None, folder: str) -> list[tuple[str, Tensor, Tensor]]:
    """The name, the rows and the classes of each `.npz` file in DIR/folder."""
    files = {path.stem: np.load(path) for path in sorted(Path(data or "", folder).glob("*.npz"))}
    return [
        (
            name,
            torch.tensor(file["x"].astype("f4")),
            torch.tensor(np.unique(file["y"].ravel(), return_inverse=True)[1]),
        )
        for name, file in files.items()
    ]


def blobs(rows: int, features: int, spread: float = 1.0) -> tuple[Tensor, Tensor]:
    """Twenty Gaussians of variance 1, with centres of the standard deviation `spread`, and their classes."""
    random = torch.Generator().manual_seed(rows)
    x, centres = torch.randn(rows, features, generator=random), torch.randn(20, features, generator=random)
    x.view(-1, 20, features).add_(spread * centres)
    return x, torch.arange(rows) % 20
