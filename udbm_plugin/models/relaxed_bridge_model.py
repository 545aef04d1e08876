"""`RelaxedBridgeModel`"""

import torch
from torch import Tensor, nn

from udbm_plugin.bridge import training_estimate
from udbm_plugin.bridge import uncertainty as measures
from udbm_plugin.config.schema import BridgeOptions
from udbm_plugin.data.randomness import rng_for, seed_for
from udbm_plugin.errors import UdbmError
from udbm_plugin.models.restoration_model import RestorationModel
from udbm_plugin.networks.pipeline import to_signed, to_unit
from udbm_plugin.training.losses import Losses
from udbm_plugin.training.progress import Span


class RelaxedBridgeModel(RestorationModel):
    """UDBM: trains the estimator `net_u`, freezes it, then trains the bridge's denoiser `net_g`.

    `stage` is "estimator", "cap" (for BayesCap only) or "bridge". Each has a method for its losses, which takes
    images in [-1, 1] and sets `output` in [0, 1].
    """

    Options = BridgeOptions

    @property
    def net_u(self) -> nn.Module:
        return self.pipeline.estimator

    def plan_stages(self) -> list[Span]:
        train = self.options.train
        if train.cap_iter and self.pipeline.spec.uncertainty != "bayescap":
            raise UdbmError("train.cap_iter is for `bridge.uncertainty: bayescap` only. Remove it.")
        cap_start = train.estimator_iter - train.cap_iter
        spans = [
            Span("estimator", 0, cap_start),
            Span("cap", cap_start, train.estimator_iter),
            Span("bridge", train.estimator_iter, train.total_iter),
        ]
        return [span for span in spans if span.end > span.start]

    def compute_losses(self) -> Losses:
        losses = {"estimator": self.estimator_losses, "cap": self.cap_losses, "bridge": self.bridge_losses}
        return losses[self.stage](to_signed(self.lq), to_signed(self.gt)) | self.further_losses()

    def estimator_losses(self, lq: Tensor, hq: Tensor) -> Losses:
        residual, log_variance = self.pipeline.estimate(self.run, lq)
        restored = lq - residual
        self.output = to_unit(restored)
        if log_variance is not None:
            return {"l_nll": measures.gaussian_nll(hq - restored, log_variance).mean((1, 2, 3))}
        return {"l_pix": self.criteria.pixel(restored, hq)}

    def cap_losses(self, lq: Tensor, hq: Tensor) -> Losses:
        with torch.no_grad():
            restored = lq - self.pipeline.estimate(self.run, lq).residual
        cap = self.pipeline.calibrate(self.run, restored)
        self.output = to_unit(cap.mean)
        return {"l_nll": measures.bayescap_loss(*cap, restored, hq).mean((1, 2, 3))}

    def bridge_losses(self, lq: Tensor, hq: Tensor) -> Losses:
        """Algorithm 1."""
        with torch.no_grad():
            u = self.pipeline.uncertainty(self.run, lq)

        def predict(x: Tensor, t: Tensor) -> Tensor:
            return self.pipeline.predict(self.run, x, lq, u, t)

        restored = training_estimate(predict, self.pipeline.schedule, lq, hq, u, self.draw_times(), self.draw_noise())
        self.output = to_unit(restored)
        return {"l_pix": self.criteria.pixel(restored, hq)}

    def draw_times(self) -> Tensor:
        """One t for each image of `lq`: uniform, but for `train.terminal_share` of the global batch at t = 1."""
        rng, size = rng_for(self.opt["manual_seed"], "time", self.iteration), self.fed.size
        times = rng.random(size, "float32")
        times[rng.permutation(size)[: int(self.options.train.terminal_share * size + rng.random())]] = 1
        t = torch.from_numpy(times[self.fed.slots[self.part]])
        return t.pin_memory().to(self.device, non_blocking=True) if self.device.type == "cuda" else t

    def draw_noise(self) -> Tensor:
        """ε, shaped like `lq`. As with t, a sample's depends on neither the rank nor the accumulation."""
        noise, generator = self.lq.new_empty(self.lq.permute(0, 2, 3, 1).shape), torch.Generator(self.device)
        for sample, counter in zip(noise, self.fed.counters(self.iteration)[self.part], strict=True):
            sample.normal_(generator=generator.manual_seed(seed_for(self.opt["manual_seed"], "noise", counter)))
        return noise.permute(0, 3, 1, 2)
