"""`faultlens train`."""

from functools import partial

import torch
from safetensors.torch import save

from faultlens.core.base.errors import UserError
from faultlens.core.base.method import option
from faultlens.core.engine.judge import driver
from faultlens.core.engine.methods.kinds import Trainer
from faultlens.core.engine.methods.registry import register
from faultlens.core.engine.pixels import to_bytes
from faultlens.core.engine.runtime.context import Context
from faultlens.core.evaluation.probes import probe, warn_of_overlap
from faultlens.core.metrics.ssim import ssim
from faultlens.core.models.cyclegan import CycleGAN
from faultlens.core.models.load import plan_untrained
from faultlens.core.runner.inputs import Inputs
from faultlens.core.runner.study import Study, Summary
from faultlens.core.runner.training_once import store_training, stored_training, trained_model
from faultlens.core.store.run import WEIGHTS_FILE
from faultlens.core.store.writer import RunWriter
from faultlens.core.training.cyclegan import train_cyclegan
from faultlens.core.training.recipes import RecipeTrainer
from faultlens.core.training.standard import Standard

_GAN_STEPS, _GAN_BATCH, _GAN_RATE, _SHOWN, _TESTED = 1500, 64, 2e-4, 10, 200


@register
class Train(Study):
    """Train a built-in architecture from random weights, or `cyclegan`, the generator that CAGFuzz mutates with."""

    name, title = "train", "Train"
    method: Trainer = option(Standard(), choices=("standard", "adversarial"), help="How to train.")
    width: float = option(1.0, low=0.01, high=8, help="Scales the number of filters and units in every layer.")

    def prepare(self, inputs: Inputs) -> None:
        name = inputs.request.model + ("" if self.width == 1 else f"-x{self.width:g}")
        if inputs.request.weights:
            raise UserError("train starts from random weights. To go on from a checkpoint, use `harden`.")
        if inputs.request.model_arg:
            raise UserError("train builds a built-in architecture, which takes no --model-arg. Try --set width=0.5.")
        inputs.plan = inputs.with_flags(plan_untrained(name.lower()))
        if inputs.request.model != "cyclegan":
            _ = inputs.model, inputs.train
        elif len(inputs.data.train or inputs.data.test) < 2:
            raise UserError("A CycleGAN needs at least two images.")

    def passes(self, inputs: Inputs, ctx: Context) -> float | None:
        return None if inputs.request.model == "cyclegan" else self.method.passes(inputs.training_data())

    def run(self, inputs: Inputs, ctx: Context, out: RunWriter) -> Summary:
        training = ctx.phase(0, 0.97, "Training").child("train").within(inputs.request.seconds)
        if inputs.request.model == "cyclegan":
            return self._generator(inputs, training, out)
        fit = partial(self.method.fit, inputs.model, inputs.training_data(), training)
        model = trained_model(inputs, ctx, out, fit).model
        clean = driver.accuracy(model, inputs.test, ctx.phase(0.97, 1, "Testing"))
        probe(model, inputs.test, clean, ctx)
        warn_of_overlap(inputs.train, inputs.test, ctx)
        return {"clean": clean, "weights": WEIGHTS_FILE}

    def _generator(self, inputs: Inputs, ctx: Context, out: RunWriter) -> Summary:
        given = self.method
        assert isinstance(given, RecipeTrainer)
        images, batch = inputs.data.train or inputs.data.test, given.batch or _GAN_BATCH
        test = inputs.data.test.split(_TESTED, ctx.rng("shown"))[0]

        def trip(gan: CycleGAN, x: torch.Tensor) -> torch.Tensor:
            return gan.round_trips(x, 1, 0.05, ctx.rng("trip"))[:, 0]

        def show(gan: CycleGAN) -> None:
            x = test.load(torch.arange(min(_SHOWN, len(test))), ctx.device).x
            out.pictures("round trips", to_bytes(torch.cat([x, trip(gan, x)])).cpu().numpy())

        steps = given.epochs * max(1, len(images) // 2 // batch) if given.epochs else _GAN_STEPS
        if stored := stored_training(ctx, out):
            gan = CycleGAN(images.shape[0]).to(ctx.device).requires_grad_(False)
            gan.load_state_dict(stored[0])
            show(gan)
        else:
            gan = train_cyclegan(images, steps, batch, given.rate or _GAN_RATE, ctx, show)
            weights = {key: value.cpu().contiguous() for key, value in gan.state_dict().items()}
            store_training(save(weights), {}, ctx, out)
        alike = torch.cat([ssim(trip(gan, x), x) for x, *_ in test.batches(min(32, ctx.batch_size), ctx.device)])
        return {
            "weights": WEIGHTS_FILE,
            "round_trip_ssim": float(alike.nan_to_num().mean()),
            "tested": len(test),
        }
