import io
import struct

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from torchgeosom.image import Frames, read_frames
from torchgeosom.image.io.indexed import encode_indexed

SIDE = 6
COLORS = [(255, 0, 0), (0, 255, 0), (0, 0, 255), (9, 9, 9)]
GREYS = [(level,) * 3 for level in range(4)]  # Pillow opens a GIF of this palette in another mode


def gif(patches, palette):
    """A GIF of `(left, top, indices, transparent index or None, disposal)`, without compression."""
    content = b"GIF89a" + struct.pack("<2H3B", SIDE, SIDE, 0x81, 0, 0) + bytes(np.ravel(palette).tolist())
    for left, top, indices, transparent, disposal in patches:
        flags = disposal << 2 | (transparent is not None)
        content += b"!\xf9\x04" + struct.pack("<BH2B", flags, 5, transparent or 0, 0)
        content += b"," + struct.pack("<4HB", left, top, *indices.shape[::-1], 0)
        codes = bytes([128, *indices.ravel().tolist(), 129])  # 8-bit LZW codes: clear, the pixels, end
        content += bytes([7, len(codes)]) + codes + b"\0"
    return content + b";"


@given(st.integers(0, 10**6), st.sampled_from([COLORS, GREYS]), st.integers(1, 5))
def test_a_gif_is_composited_as_a_browser_does(seed, palette, count):
    random, patches, expected = np.random.default_rng(seed), [], []
    canvas, colors = np.zeros((SIDE, SIDE, 4), "u1"), np.array([(*color, 255) for color in palette], "u1")
    for frame in range(count):
        left, top = random.integers(3, size=2) * (frame > 0)
        indices = random.integers(4, size=random.integers(1, 5, 2) if frame else (SIDE, SIDE))
        transparent, disposal = random.choice([None, None, 0, 3]), int(random.integers(4))
        patches.append((left, top, indices, transparent, disposal))
        box = canvas[top : top + indices.shape[0], left : left + indices.shape[1]]
        before, drawn = box.copy(), indices != transparent
        box[drawn] = colors[indices[drawn]]
        expected.append(canvas.copy())
        box[:] = {2: 0, 3: before}.get(disposal, box)
    images = read_frames(gif(patches, palette)).images.permute(0, 2, 3, 1).numpy()
    alpha = images[..., 3:] if images.shape[3] == 4 else np.full_like(images[..., :1], 255)
    np.testing.assert_array_equal(np.concatenate([images[..., :3] * (alpha > 0), alpha], 3), expected)


def test_an_area_that_is_cleared_after_an_opaque_first_frame_is_transparent():
    patches = [(0, 0, np.zeros((SIDE, SIDE), int), None, 2), (0, 0, np.ones((2, SIDE), int), None, 0)]
    alpha = read_frames(gif(patches, COLORS)).images[:, 3, :, 0]
    assert alpha.tolist() == [[255] * 6, [255, 255, 0, 0, 0, 0]]


def written_as_gif(durations):
    """Each frame that is shown, and its delay. Frame n is the grey level n."""
    levels = torch.arange(len(durations), dtype=torch.uint8)
    like = Frames(levels, durations, 0, {})
    content = encode_indexed(levels.view(-1, 1, 1).expand(-1, 2, 2), levels[:, None], "GIF", like)
    frames = read_frames(content)
    assert Image.open(io.BytesIO(content)).n_frames == len(frames.durations)
    return frames.images[:, 0, 0, 0].tolist(), frames.durations


@pytest.mark.parametrize(("rate", "kept"), [(60, 100), (90, 100), (50, 100), (30, 60), (24, 48)])
def test_two_seconds_at_any_frame_rate_stay_two_seconds(rate, kept):
    shown, delays = written_as_gif([1000 / rate] * 2 * rate)
    assert sum(delays) == 2000
    assert len(shown) >= 0.95 * kept


@given(st.lists(st.floats(10.5, 60), min_size=4, max_size=30))
def test_a_gif_shows_each_frame_on_time(durations):
    shown, delays = written_as_gif(durations)
    assert (shown[0], shown[-1]) == (0, len(durations) - 1)
    assert sum(delays) == pytest.approx(sum(durations), abs=5)
    assert np.cumsum([0, *delays[:-1]]) == pytest.approx(np.cumsum([0, *durations])[shown], abs=25)
    assert min(durations) < 20.5 or len(shown) == len(durations)
