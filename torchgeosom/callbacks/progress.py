"""A progress bar."""

from typing import Any

from ..maps import Callback, Progress


class ProgressBar(Callback):
    """Count the epochs, or a stream's batches, on standard error.

    Args:
        options: Arguments of `tqdm`. `disable=None` hides the bar where there is no terminal.

    Example:
        >>> from torchgeosom import SOM
        >>> som = SOM(2).fit([[0.0], [1.0], [2.0]], callbacks=[ProgressBar(desc="my map")])
    """

    def __init__(self, **options: Any) -> None:
        self._options: dict[str, Any] = {"desc": "training"} | options
        self._bar: Any = None

    def on_fit_start(self, progress: Progress) -> None:
        from tqdm.auto import tqdm

        if progress.streaming and self._bar is not None and self._bar.n == progress.epoch:
            return
        unit, total = ("batch", None) if progress.streaming else ("epoch", progress.last)
        options: dict[str, Any] = {"initial": progress.epoch, "unit": unit, "total": total}
        self._bar = tqdm(**options | self._options)

    def on_epoch_end(self, progress: Progress) -> None:
        if progress.stop:
            self._bar.total = progress.epoch
        self._bar.update()

    def on_fit_end(self, progress: Progress) -> None:
        if not progress.streaming:
            self._bar.close()
