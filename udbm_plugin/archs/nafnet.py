"""NAFNet (Chen et al., ECCV 2022), with the official constructor arguments and state-dict keys."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from udbm_plugin.archs.unet import UNet, count_children


class NAFNet(UNet):
    """Maps [0, 1] images to [0, 1] images. `zero_init`, our addition, starts it as the identity."""

    global_skip = True

    def __init__(
        self,
        img_channel: int = 3,
        width: int = 16,
        middle_blk_num: int = 1,
        enc_blk_nums: Sequence[int] = (),
        dec_blk_nums: Sequence[int] = (),
        zero_init: bool = False,
    ) -> None:
        super().__init__(img_channel, img_channel, width, enc_blk_nums, middle_blk_num, dec_blk_nums, 1e-6)
        if zero_init:
            self.start_at_zero()

    @staticmethod
    def recognize(weights: dict[str, Tensor]) -> dict[str, Any] | None:
        """The constructor arguments, if this is an official state dict."""
        if not {"intro.weight", "middle_blks.0.norm1.weight"} <= weights.keys():
            return None
        width, channels = weights["intro.weight"].shape[:2]
        levels = range(count_children(weights, "downs"))
        return {
            "img_channel": channels,
            "width": width,
            "middle_blk_num": count_children(weights, "middle_blks"),
            "enc_blk_nums": [count_children(weights, f"encoders.{level}") for level in levels],
            "dec_blk_nums": [count_children(weights, f"decoders.{level}") for level in levels],
        }


def tlc_window(height: int, width: int) -> tuple[int, int]:
    """TLC pools over one and a half training crops."""
    return height * 3 // 2, width * 3 // 2


class NAFNetLocal(NAFNet):
    """NAFNet with test-time local pooling (TLC; Chu et al., ECCV 2022) in eval mode.

    `fast_imp` asks the official class for an approximation. This one always pools exactly.
    """

    def __init__(
        self, *args: Any, train_size: Sequence[int] = (1, 3, 256, 256), fast_imp: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.eval_window = tlc_window(*train_size[2:])
        self.eval()

    def train(self, mode: bool = True) -> "NAFNetLocal":
        self.pool_locally(None if mode else self.eval_window)
        return super().train(mode)
