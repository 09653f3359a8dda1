"""A progress bar."""

from typing import Any

from ..maps import Callback, Progress


class ProgressBar(Callback):
    """Count the epochs on standard error.

    Args:
        options: Arguments of `tqdm`. `disable=None` hides the bar where there is no terminal.
    """

    def __init__(self, **options: Any) -> None:
        self._options: dict[str, Any] = {"desc": "training", "unit": "epoch"} | options

    def on_fit_start(self, progress: Progress) -> None:
        from tqdm.auto import tqdm

        self._bar = tqdm(initial=progress.epoch, total=progress.last, **self._options)

    def on_epoch_end(self, progress: Progress) -> None:
        if progress.stop:
            self._bar.total = progress.epoch
        self._bar.update()

    def on_fit_end(self, progress: Progress) -> None:
        self._bar.close()
