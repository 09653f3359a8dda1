"""Describing images by a pretrained network, so that groups follow their subjects."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.functional import normalize

from ..color import to_uint8, visible
from ..io.reading import ImageError, read_image
from ..io.workers import in_workers
from .descriptors import Described

_BATCH = 16  # images; a larger batch uses a GPU better, but each worker holds two in memory


@torch.inference_mode()
def encode(
    paths: Sequence[Path],
    encoder: str,
    device: torch.device | str = "cpu",
    on_progress: Callable[[int], object] | None = None,
) -> Described:
    """As `describe`, with a timm model's pooled features, scaled to length 1. This needs the `encoder` extra.

    Args:
        paths: Images of any sizes and formats.
        encoder: A timm name, such as `"resnet50.a1_in1k"`, whose weights are downloaded once; or
            `"local-dir:FOLDER"`.
        device: Where the network runs.
        on_progress: Called with the number of files in each finished batch.
    """
    try:
        import timm
    except ImportError:
        raise ValueError("an encoder needs timm: pip install 'torchgeosom[encoder]'") from None
    try:
        network = timm.create_model(encoder, pretrained=True, num_classes=0)
    except Exception as error:  # timm and the hub's client each have their own
        raise ValueError(f"cannot load the encoder {encoder!r}: {error}") from error
    network = network.eval().to(device)
    config = timm.data.resolve_model_data_config(network)
    read = partial(_read_batch, timm.data.create_transform(**config), 2 * max(config["input_size"]))
    batches = [paths[start : start + _BATCH] for start in range(0, len(paths), _BATCH)]
    features, described, errors = [], [], []
    for images, read_paths, failures in in_workers(read, batches, torch.device(device).type != "cpu"):
        if images:
            features.append(normalize(network(torch.from_numpy(np.stack(images)).to(device))).cpu())
        described += read_paths
        errors += failures
        if on_progress:
            on_progress(len(read_paths) + len(failures))
    return Described(torch.cat(features) if features else torch.empty(0, 0, device="cpu"), described, errors)


def _read_batch(transform: Any, size: int, paths: Sequence[Path]) -> tuple[list[Any], list[Path], list[str]]:
    from torchvision.transforms.v2.functional import to_pil_image

    images, read_paths, errors = [], [], []
    for path in paths:
        try:
            image = to_uint8(visible(read_image(path, at_least=size)))
        except ImageError as error:
            errors.append(str(error))
        else:
            images.append(transform(to_pil_image(image)).numpy())
            read_paths.append(path)
    return images, read_paths, errors
