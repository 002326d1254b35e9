"""Rows whose numbers stay in their table, and are encoded anew for each pass over them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from models.memory import spans
from models.rows import Rows
from models.splits import IndexArray
from models.threads import in_parallel


@dataclass(frozen=True, kw_only=True)
class UnencodedRows(Rows):
    """For a CPU. `numbers` has a shape and no values; blocks and samples are ordinary `Rows`."""

    places: Tensor
    """Each row's place in the table."""
    encode: Callable[[IndexArray], Tensor]

    def __getitem__(self, span: slice) -> "UnencodedRows":
        rest = vars(super().__getitem__(span))
        return UnencodedRows(**rest, places=self.places[span], encode=self.encode)

    def take(self, indexes: Tensor) -> Rows:
        # The places ride in the numbers' stead, so that they are chosen as the rest is.
        chosen = replace(self, numbers=self.places).map(lambda own: own.index_select(0, indexes))
        return replace(chosen, numbers=self.encode(chosen.numbers.numpy()))

    def on_device(self) -> Rows:
        return replace(self.map(lambda own: own), numbers=self.encode(self.places.numpy()))

    def _slices(self, size: int) -> Iterator[Rows]:
        each = in_parallel if torch.get_num_threads() > 1 else map
        return each(lambda span: self[span].on_device(), spans(len(self), size))
