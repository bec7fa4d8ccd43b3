"""The corruptions that are used unless others are named. A plug-in never joins them, since figures would change."""

from faultlens.core.engine import Corruption
from faultlens.core.methods.corruptions.blur import DefocusBlur, GaussianBlur, MotionBlur
from faultlens.core.methods.corruptions.digital import Jpeg, Pixelate
from faultlens.core.methods.corruptions.framing import Occlusion, Rotation
from faultlens.core.methods.corruptions.light import Brightness, Contrast, Darkness, Fog
from faultlens.core.methods.corruptions.noise import GaussianNoise, ImpulseNoise, ShotNoise

BUILT_IN: tuple[Corruption, ...] = (
    GaussianNoise(),
    ShotNoise(),
    ImpulseNoise(),
    GaussianBlur(),
    DefocusBlur(),
    MotionBlur(),
    Fog(),
    Brightness(),
    Darkness(),
    Contrast(),
    Pixelate(),
    Jpeg(),
    Rotation(),
    Occlusion(),
)

# What `augment` trains on: noise, blur, light, storage and framing. So each family keeps some that it never sees.
ONE_OF_EACH_FAMILY: tuple[Corruption, ...] = (GaussianNoise(), GaussianBlur(), Contrast(), Jpeg(), Rotation())
