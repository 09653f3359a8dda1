"""Rows that are spread over several processes."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from ..ops.waiting import send
from .arrays import ArrayLike, as_numbers, to_tensor
from .samples import Samples
from .team import Team


class Shards(Samples):
    """All members' rows as one table, in the order of the ranks.

    Iteration gives this member's own chunks, with their places in the whole. `take`, `map` and what builds on
    them are collectives: every member calls them alike, and gets what one process with all the rows would.

    Args:
        x: This member's `(N, D)` rows. N may be 0.
        like, weight, options: As for `Samples.for_fit`.
        team: The members.
    """

    def __init__(
        self, x: ArrayLike, like: Tensor, weight: ArrayLike | None, team: Team, **options: Any
    ) -> None:
        with team.together():
            if isinstance(x, DataLoader):
                raise ValueError(
                    "with a group, x must be this rank's rows, such as a memory map, not a loader"
                )
            self._own = own = Samples.for_fit(x, like, None, **options) if len(x) else None
            if weight is not None:
                weight = to_tensor(as_numbers("sample_weight", weight), torch.float64, like.device)
                if weight.shape != (len(own or ()),):
                    raise ValueError(f"sample_weight must have shape ({len(x)},), got {tuple(weight.shape)}")
        facts = team.poll(
            (len(own), own.features, own.dtype == torch.float64, weight is not None) if own else None
        )
        filled = [fact for fact in facts if fact]
        if len({(features, weighted) for _, features, _, weighted in filled}) != 1:
            shapes = [fact and (fact[0], fact[1], "weighted" if fact[3] else "unweighted") for fact in facts]
            raise ValueError(f"the ranks must have rows of one width, all weighted or none, got {shapes}")

        self.team, self.device, self._name = team, like.device, "x"
        self.offset = sum(fact[0] for fact in facts[: team.rank] if fact)
        self.leading_shape, self.features = (sum(fact[0] for fact in filled),), filled[0][1]
        self.dtype = torch.float64 if any(fact[2] for fact in filled) else like.dtype
        if own:
            own.dtype = self.dtype
        if filled[0][3]:
            mine = like.new_empty(0, dtype=torch.float64) if weight is None else weight
            self._weigh(team.join(mine))

    def __len__(self) -> int:
        return self.leading_shape[0]

    def __iter__(self) -> Iterator[tuple[slice, Tensor]]:
        for rows, chunk in self._own or ():
            yield slice(rows.start + self.offset, rows.stop + self.offset), chunk

    def map(self, function: Callable[[Tensor], Tensor], dtype: torch.dtype, *width: int) -> Tensor:
        nothing = torch.empty(0, *width, dtype=dtype, device=self.device)
        return self.team.join(
            self._own.map(function, dtype, *width).view(-1, *width) if self._own else nothing
        )

    def take(self, index: Tensor) -> Tensor:
        rows = torch.zeros(len(index), self.features, dtype=self.dtype, device=self.device)
        if self._own:
            mine = ((self.offset <= index) & (index < self.offset + len(self._own))).nonzero()[:, 0]
            rows[send(mine, self.device)] = self._own.take(index[mine] - self.offset)
        return self.team.sum(rows)
