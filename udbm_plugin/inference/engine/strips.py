"""Cutting a 1×C×H×W map into strips of rows that fit the cache."""

from typing import NamedTuple

from torch import Tensor

STRIP_BYTES = {"cpu": 3 << 20, "other": 64 << 20}
_MIN_ROWS = 8  # below this, the one-row halos cost more than the cache saves


class Strip(NamedTuple):
    top: int
    bottom: int

    def of(self, x: Tensor) -> Tensor:
        """A view of these rows. Unlike a plain slice, it has the batch stride that marks it as channels last."""
        return x[0].permute(1, 2, 0)[self.top : self.bottom][None].permute(0, 3, 1, 2)

    @property
    def halo(self) -> "Strip":
        """The rows that a 3×3 operation reads."""
        return Strip(max(self.top - 1, 0), self.bottom + 1)

    @property
    def doubled(self) -> "Strip":
        return Strip(2 * self.top, 2 * self.bottom)

    def without_halo(self, result: Tensor) -> Tensor:
        return result.narrow(2, min(self.top, 1), self.bottom - self.top)


def strip_bytes(like: Tensor) -> int:
    return STRIP_BYTES["cpu" if like.is_cpu else "other"]


def strips_of(x: Tensor) -> list[Strip]:
    """All but the last are equally high."""
    height = x.shape[2]
    count = max(1, min(-(-x.numel() * x.element_size() // strip_bytes(x)), height // _MIN_ROWS))
    rows = -(-height // count)
    return [Strip(top, min(top + rows, height)) for top in range(0, height, rows)]
