"""From the `defense` block to stages, to a training recipe, or to a filter."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from stressmark.compat.armory.attacks import RUNNING, Budget
from stressmark.compat.armory.blocks import Block, Share
from stressmark.compat.armory.config import Config
from stressmark.compat.armory.own_parts import AUGMENTATIONS
from stressmark.core.settings import Count, Number, Positive, Whole
from stressmark.data.readers.so2sat import RANGES

Stage = dict[str, Any]

OWN_STAGE = "stressmark.compat.armory.own_parts:preprocessed"
OWN_FILTER = "stressmark.compat.armory.own_parts:removed"
Type = Literal["Preprocessor", "Postprocessor", "Trainer", "PoisonFilteringDefence", "Transformer"]
ONE_LAYOUT = "The data states its own layout, type and range."
# A filter on features removes this many times the share that it is told to expect.
MARGIN = 1.5


@dataclass
class Defense:
    """`predicting` and `fitting` are stages before the model, and `after` is what changes its scores.

    `recipe` is added to the training's, `trainer` is one of the user's own, and `filter` a poisoning's defence.
    """

    predicting: list[Stage] = field(default_factory=list)
    fitting: list[Stage] = field(default_factory=list)
    after: dict[str, Any] | None = None
    recipe: dict[str, Any] = field(default_factory=dict)
    trainer: dict[str, Any] | None = None
    filter: dict[str, Any] | None = None


def read_defense(config: Config) -> Defense:
    block, defense = config.defense, Defense()
    if not block.values:
        return defense
    kind, kwargs = block.need("type", Type), block.block("kwargs")
    augmentations = block.block("data_augmentation", nullable=True)
    for inner in map(augmentations.block, augmentations.values):
        inner.take("type", Literal["Preprocessor"])
        _preprocessor(config, inner, inner.block("kwargs"), defense)
    if kind == "Transformer":
        raise block.fault("type", "Armory never ran a Transformer. Make the change in the model's function.")
    if kind == "PoisonFilteringDefence" and config.kind.task != "poisoning":
        raise block.fault("type", "a filter is for poisoning scenarios. Use a Preprocessor, or null.")
    if kind == "Preprocessor":
        _preprocessor(config, block, kwargs, defense)
    elif kind == "Postprocessor":
        defense.after = _own(config, block, kwargs)
    elif kind == "Trainer":
        if build := config.part(block, TRAINERS, "trainer"):
            defense.recipe = build(config, kwargs)
        else:
            find_augmentation(config, kwargs)
            defense.trainer = _own(config, block, kwargs)
    elif kwargs.take("perfect_filter", bool):
        block.take("module"), block.take("name")
        kwargs.idle("The perfect filter takes the place of the one that is named, as in Armory.", *kwargs.rest())
        defense.filter = {"kind": "perfect"}
    elif block.values.get("module", "") in (None, "null"):
        raise kwargs.fault("perfect_filter", "the module is null, so this must be true. Set it, or name a filter.")
    elif build := config.part(block, FILTERS, "filter"):
        defense.filter = build(config, kwargs)
    else:
        defense.filter = {"kind": OWN_FILTER, "args": {"defense": config.code(block), "kwargs": kwargs.rest()}}
    return defense


def find_augmentation(config: Config, kwargs: Block) -> None:
    """Check that a trainer's `augmentations` names one of ART's preprocessors, if it is given."""
    if "augmentations" in kwargs:
        block = kwargs.block("augmentations")
        config.reference(block, AUGMENTATIONS, block.need("name", str), keys=("name", "name"))
        block.block("kwargs", nullable=True).rest()
        block.finish()


def _own(config: Config, block: Block, kwargs: Block) -> dict[str, Any]:
    kwargs.rest()
    given = {"defense": config.code(block, kwargs), "args": block.take("args", list[Any]), "kwargs": kwargs.values}
    return {key: value for key, value in given.items() if value}


def _preprocessor(config: Config, block: Block, kwargs: Block, defense: Defense) -> None:
    if (known := config.part(block, STAGES, "preprocessor")) is None:
        # Where the config does not say when it acts, the object does.
        own = _own(config, block, kwargs)
        for stages, key in ((defense.predicting, "apply_predict"), (defense.fitting, "apply_fit")):
            if kwargs.take(key, bool, True):
                stages.append({"kind": OWN_STAGE, "args": own | ({"fitting": True} if key == "apply_fit" else {})})
        return
    build, at_fit, at_predict = known
    block.by_name_only()
    kwargs.idle(RUNNING, "verbose")
    kwargs.idle(ONE_LAYOUT, "channels_first", "dtype", "clip_values")
    stage = build(kwargs)
    defense.fitting += [stage] * kwargs.take("apply_fit", bool, at_fit)
    if kwargs.take("apply_predict", bool, at_predict):
        defense.predicting.append(stage)
    else:
        kwargs.warn(
            "apply_predict", "This is false, so the stage is not there when the model is tested.", "setting_note"
        )


def _jpeg(kwargs: Block) -> Stage:
    kwargs.idle("Stages see raw inputs, so there is nothing to undo.", "means", "stds")
    return {"kind": "jpeg", "quality": kwargs.take("quality", Annotated[Count, Field(le=100)], 50)}


def _jpeg_by_channel(kwargs: Block) -> Stage:
    lows, highs = np.array(RANGES).T
    for key, usual in (("mins", lows), ("ranges", highs - lows)):
        if (given := kwargs.take(key, list[Number])) and (len(given) != len(usual) or not np.allclose(given, usual)):
            kwargs.warn(key, "Each channel is scaled by the data's range for it, which clip_values of the model sets.")
    kwargs.idle(ONE_LAYOUT, "n_channels")
    return _jpeg(kwargs) | {"per_channel": True}


def _mp3(kwargs: Block) -> Stage:
    kwargs.idle("The data states its own rate.", "sample_rate")
    kwargs.idle(RUNNING, "device_type")
    # What FFmpeg's encoder chooses for one channel at 16 kHz.
    return {"kind": "mp3", "bitrate": 24}


def _video(kwargs: Block) -> Stage:
    kwargs.idle("The video is coded in memory, with no container.", "video_format")
    kwargs.idle(RUNNING, "device_type")
    return {"kind": "h264", "crf": kwargs.take("constant_rate_factor", Annotated[Whole, Field(le=51)], 28)}


def _affine(kwargs: Block) -> Stage:
    across, down = kwargs.take("translate", tuple[Share, Share], (0, 0))
    least, most = kwargs.take("scale", tuple[Positive, Positive], (1, 1))
    kwargs.unless("Each call draws one transform for each image.", nb_samples=1)
    shifts = {"across": across, "down": down, "least_scale": least, "most_scale": most}
    return {"kind": "affine", "degrees": kwargs.need("degree", Budget)} | shifts


def _instahide(config: Config, kwargs: Block) -> dict[str, Any]:
    mixup = kwargs.block("augmentations", required=True)
    mixup.need("name", Literal["Mixup"])
    mixing = mixup.block("kwargs")
    mixing.idle("The model states its classes.", "num_classes")
    mixing.unless("Records are mixed in training only, with even odds.", apply_fit=True, apply_predict=False, alpha=1)
    kwargs.unless("The noise is Laplace's, round 0.", noise="laplacian", loc=0)
    kwargs.idle("Mixtures are clipped to the data's own range, so audio keeps its negative half.", "clip_values")
    count = mixing.take("num_mix", Annotated[Count, Field(ge=2)], 2)
    return {"mixing": {"count": count, "noise": kwargs.take("scale", Positive, 0.03)}}


def madry(config: Config, kwargs: Block) -> dict[str, Any]:
    kwargs.idle("The training's own settings hold.", "nb_epochs", "batch_size", "eps_step", "num_random_init")
    steps = config.steps(kwargs.take("max_iter", Count, 7))
    return {"adversary": {"eps": kwargs.need("eps", Positive), "steps": steps, "warm_up": 0}}


def _activation(config: Config, kwargs: Block) -> dict[str, Any]:
    config.defense.warn(
        "name",
        "Our Activation Clustering takes the hidden features, and removes the smaller of two clusters only where it is "
        "suspect. Armory's takes the outputs, and with the rule smaller removes a part of every class.",
        "defence_differs",
    )
    tuning = ("cluster_analysis", "clustering_method", "nb_clusters", "nb_dims", "reduce", "ex_re_threshold")
    kwargs.idle("Our filter has its own.", *tuning)
    return {"kind": "activation"}


def _spectral(config: Config, kwargs: Block) -> dict[str, Any]:
    config.defense.warn(
        "name",
        "Our Spectral Signatures take the hidden features, and remove records only from the suspect classes. Armory's "
        "take the outputs, and remove that share of every class.",
        "defence_differs",
    )
    kwargs.idle(RUNNING, "batch_size")
    removed = kwargs.take("expected_pp_poison", Annotated[Share, Field(gt=0)], 0.33) * kwargs.take(
        "eps_multiplier", Positive, MARGIN
    )
    return {"kind": "spectral", "value": round(min(removed, 1) / MARGIN, 9)}


def _random(config: Config, kwargs: Block) -> dict[str, Any]:
    return {"kind": "random", "value": kwargs.take("expected_pp_poison", Annotated[Share, Field(gt=0)], 0.3)}


_ART, _ARMORY = "art.defences:", "armory.art_experimental.defences."
# With the defaults of apply_fit and apply_predict.
STAGES: dict[str, tuple[Callable[[Block], Stage], bool, bool]] = {
    f"{_ART}JpegCompression": (_jpeg, True, True),
    **{f"{_ART}Mp3Compression{form}": (_mp3, False, True) for form in ("", "PyTorch")},
    **{f"{_ART}VideoCompression{form}": (_video, False, True) for form in ("", "PyTorch")},
    f"{_ARMORY}jpeg_compression_normalized:JpegCompressionNormalized": (_jpeg, True, False),
    f"{_ARMORY}jpeg_compression_multichannel_image:JpegCompressionMultiChannelImage": (_jpeg_by_channel, True, False),
    **{
        f"{_ARMORY}video_compression_normalized:VideoCompressionNormalized{form}": (_video, False, True)
        for form in ("", "PyTorch")
    },
    f"{_ARMORY}random_affine_pytorch:EoTRandomAffinePyTorch": (_affine, False, True),
}
TRAINERS = {f"{_ART}DPInstaHideTrainer": _instahide, f"{_ART}AdversarialTrainerMadryPGD": madry}
FILTERS = {
    f"{_ART}ActivationDefence": _activation,
    f"{_ART}SpectralSignatureDefense": _spectral,
    "armory.art_experimental.poison_detection.random_filter:RandomFilterBaselineDefense": _random,
}
