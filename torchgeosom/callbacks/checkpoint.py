"""Saving a run as it goes."""

from .. import checks
from ..files import Pathname, check_free
from ..maps import Callback, Progress
from ..saving import save


class Checkpoint(Callback):
    """Keep the map in a file, from which `load(path).resume(x)` finishes a run that was cut short.

    Args:
        path: The file. Each save replaces the last one atomically.
        every: The epochs, or a stream's batches, between saves. The end of a `fit` is always saved, with
            any changes by the callbacks that are listed before this one.
        overwrite: Let a new run replace a file that was there before it. A resumed run needs this too,
            unless this callback wrote the file.

    Example:
        >>> import tempfile, torch
        >>> from torchgeosom import SOM, load
        >>> x = torch.rand(100, 3)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     paused = SOM((4, 4)).fit(x, until=3, callbacks=[Checkpoint(f"{folder}/run.pt")])
        ...     finished = load(f"{folder}/run.pt").resume(x)
        >>> int(paused.epoch), int(finished.epoch)
        (3, 10)
    """

    def __init__(self, path: Pathname, *, every: int = 1, overwrite: bool = False) -> None:
        check_free(path, overwrite)
        self.path, self.every, self._may_overwrite = path, checks.count("every", every), overwrite

    def on_epoch_end(self, progress: Progress) -> None:
        if progress.epoch % self.every == 0:
            self._save(progress)

    def on_fit_end(self, progress: Progress) -> None:
        if not progress.streaming:
            self._save(progress)

    def _save(self, progress: Progress) -> None:
        save(progress.som, self.path, overwrite=self._may_overwrite)
        self._may_overwrite = True
