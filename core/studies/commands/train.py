"""`faultlens train`."""

from dataclasses import replace
from functools import partial

import torch
from safetensors.torch import save

from faultlens.core.base import UserError, option
from faultlens.core.base.model_names import CYCLEGAN
from faultlens.core.engine import Context, register
from faultlens.core.engine.judge import driver
from faultlens.core.engine.kinds.trainer import Trainer, TrainingData
from faultlens.core.engine.pixels import to_bytes
from faultlens.core.evaluation.probes import probe
from faultlens.core.inputs.models.cyclegan import CycleGAN
from faultlens.core.inputs.models.load import plan_untrained
from faultlens.core.methods.metrics.ssim import ssim
from faultlens.core.methods.training.cyclegan import train_cyclegan
from faultlens.core.methods.training.recipes import RecipeTrainer
from faultlens.core.methods.training.standard import Standard
from faultlens.core.results.studies import CycleGANResult, TrainResult
from faultlens.core.store.run import WEIGHTS_FILE
from faultlens.core.store.writer import RunWriter
from faultlens.core.studies.runner.loader import Loader
from faultlens.core.studies.runner.study import Study
from faultlens.core.studies.runner.subject import DataSubject, TrainingSubject
from faultlens.core.studies.runner.training_once import store_training, stored_training, trained_model

_GAN_STEPS = 1500
_GAN_BATCH = 64
_GAN_RATE = 2e-4
_TRIP_NOISE = 0.05
_SHOWN = 10
_TESTED = 200
_TESTED_AT_ONCE = 32


@register
class Train(Study[DataSubject]):
    """Train a built-in architecture from random weights, or `cyclegan`, the generator that CAGFuzz mutates with."""

    name = "train"
    title = "Train"
    makes_model = True

    method: Trainer = option(Standard(), choices=("standard", "adversarial"), help="How to train.")
    width: float = option(1.0, low=0.01, high=8, help="Scales the number of filters and units in every layer.")

    def prepare(self, loader: Loader) -> DataSubject:
        request = loader.request
        if request.weights:
            raise UserError("train starts from random weights. To go on from a checkpoint, use `harden`.")
        if request.model_arg:
            raise UserError("train builds a built-in architecture, which takes no --model-arg. Try --set width=0.5.")
        name = request.model if self.width == 1 else f"{request.model}-x{self.width:g}"
        subject = DataSubject.read(loader, loader.with_flags(plan_untrained(name.lower())))
        if request.model != CYCLEGAN:
            return subject.with_model().split_for_training()
        if len(subject.data.train or subject.data.test) < 2:
            raise UserError("A CycleGAN needs at least two images.")
        return subject

    def passes(self, subject: DataSubject, ctx: Context) -> float | None:
        return self.method.passes(_from_scratch(subject)) if isinstance(subject, TrainingSubject) else None

    def run(self, subject: DataSubject, ctx: Context, out: RunWriter) -> TrainResult | CycleGANResult:
        training = ctx.phase(0, 0.97, "Training").child("train").within(subject.request.seconds)
        if not isinstance(subject, TrainingSubject):
            return self._cyclegan(subject, training, out)
        fit = partial(self.method.fit, subject.model, _from_scratch(subject), training)
        model = trained_model(subject, ctx, out, fit).model
        clean = driver.accuracy(model, subject.test, ctx.phase(0.97, 1, "Testing"))
        probe(model, subject.test, clean, ctx)
        return TrainResult(clean=clean, weights=WEIGHTS_FILE)

    def _cyclegan(self, subject: DataSubject, ctx: Context, out: RunWriter) -> CycleGANResult:
        given = self.method
        assert isinstance(given, RecipeTrainer)
        images = subject.data.train or subject.data.test
        batch = given.batch or _GAN_BATCH
        test = subject.data.test.split(_TESTED, ctx.rng("shown"))[0]

        def trip(gan: CycleGAN, x: torch.Tensor) -> torch.Tensor:
            return gan.round_trips(x, 1, _TRIP_NOISE, ctx.rng("trip"))[:, 0]

        def show(gan: CycleGAN) -> None:
            x = test.load(torch.arange(min(_SHOWN, len(test))), ctx.device).x
            out.pictures("round trips", to_bytes(torch.cat([x, trip(gan, x)])).cpu().numpy())

        steps = given.epochs * max(1, len(images) // 2 // batch) if given.epochs else _GAN_STEPS
        if stored := stored_training(ctx, out):
            gan = CycleGAN(images.shape[0]).to(ctx.device).requires_grad_(False)
            gan.load_state_dict(stored[0])
            show(gan)
        else:
            halves = images.split(len(images) // 2, ctx.rng("halves"))
            gan = train_cyclegan(halves, steps, batch, given.rate or _GAN_RATE, ctx, show)
            weights = {key: value.cpu().contiguous() for key, value in gan.state_dict().items()}
            store_training(save(weights), {}, ctx, out)
        batches = test.batches(min(_TESTED_AT_ONCE, ctx.batch_size), ctx.device)
        alike = torch.cat([ssim(trip(gan, x), x) for x, *_ in batches])
        return CycleGANResult(
            weights=WEIGHTS_FILE,
            round_trip_ssim=float(alike.nan_to_num().mean()),
            tested=len(test),
        )


def _from_scratch(subject: TrainingSubject) -> TrainingData:
    return replace(subject.training_data(), pretrained=False)
