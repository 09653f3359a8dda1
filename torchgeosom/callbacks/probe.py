"""The rows on which a logger measures a map, and what it measures."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .. import metrics
from ..analysis.cdbw import TrackCDbw
from ..analysis.regions import regions
from ..analysis.scoring import score_regions
from ..data.arrays import ArrayLike
from ..data.lazy import NDArray
from ..data.randomness import Random
from ..data.samples import Samples
from ..data.sampling import weighted_sample
from ..maps import EmbeddingSOM
from ..maps.codebook import Codebook
from ..tables.encoder import Encoded

ROWS = 5000


@dataclass
class Probe:
    """A fixed sample of up to 5,000 rows, with their shares of the weight and perhaps their true classes."""

    x: Encoded
    weight: Tensor
    classes: Tensor | None = None
    labels: NDArray | None = None  # the same classes, as the user named them

    @staticmethod
    def of(data: Samples, labels: ArrayLike | None = None, rows: int = ROWS) -> "Probe":
        random = Random(0, data.device)
        if labels is None:
            x, shares = weighted_sample(data, rows, random)
            return Probe(Encoded(x), shares)
        names = np.asarray(labels.cpu() if isinstance(labels, Tensor) else labels).ravel()
        if not data.random_access or len(names) != len(data):
            raise ValueError(
                f"the logger's {len(names)} labels do not match the rows: give it the labelled rows as x"
            )
        classes = torch.as_tensor(np.unique(names, return_inverse=True)[1], device=data.device)
        chosen = random.permutation(len(data))[:rows].sort().values
        weight = torch.ones_like(chosen).double() if data.weight is None else data.weight[chosen]
        return Probe(
            Encoded(data.take(chosen)), weight / weight.sum(), classes[chosen], names[chosen.cpu().numpy()]
        )

    def shows_rows(self, som: Codebook) -> bool:
        """Whether the rows themselves are drawn, and written for the Projector."""
        return self.labels is not None or isinstance(som, EmbeddingSOM)

    def errors(self, som: Codebook) -> dict[str, float | Tensor]:
        return {
            "quantization_error": som.quantization_error(self.x, self.weight),
            "topographic_error": som.topographic_error(self.x, self.weight),
        }

    def agreement(self, som: Codebook, tracker: TrackCDbw | None) -> dict[str, float | Tensor]:
        """The ARI and NMI of the classes with the regions that `tracker` scores, or else one per class."""
        if self.classes is None:
            return {}
        bmus = som.predict(self.x)
        if tracker:
            found = score_regions(som, self.x, tracker.clusters).labels
        else:
            found = regions(som, min(len(self.classes.unique()), len(bmus.unique())), self.x).labels[bmus]
        return {"ari": metrics.ari(found, self.classes), "nmi": metrics.nmi(found, self.classes)}
