"""From the `model` block to a plan's model, and to the recipe that trains it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import numpy as np

from stressmark.compat.armory.blocks import Block, Names, Share
from stressmark.compat.armory.config import Config
from stressmark.compat.armory.datasets import ONE_FORM, Data
from stressmark.core.settings import Count, Number, Positive, Whole
from stressmark.data.readers.so2sat import RANGES
from stressmark.data.tracking.layouts import CARLA_RATE

OWN_MODEL = "stressmark.compat.armory.own_models:model"
FASTER_RCNN = "torchvision:fasterrcnn_resnet50_fpn"
COCO_WEIGHTS = "fasterrcnn_resnet50_fpn_coco-258fb6c6.pth"
DEEPSPEECH = "https://github.com/SeanNaren/deepspeech.pytorch/releases/tag/V3.0"
HUBERT = "hubert-large-ls960-ft"
SIDES = ("min_size", "max_size")
# MARS takes stacks of so many frames, of this side.
STACK = {"frames": 16, "size": 112}


def _adam(rate: float) -> dict[str, Any]:
    return {"optimizer": "adam", "learning_rate": rate}


def _sgd(rate: float, decay: float = 1e-6) -> dict[str, Any]:
    return {"optimizer": "sgd", "learning_rate": rate, "momentum": 0.9, "nesterov": True, "weight_decay": decay}


@dataclass
class Model:
    """`block` is the plan's. `recipe` is None for a model that is never trained.

    `evasion` has the settings of an evaluation that belong to the model in Armory, and `shift` is what is added
    to its class ids to get ours.
    """

    config: Config
    data: Data
    kwargs: Block
    wrapper: Block
    block: dict[str, Any] = field(default_factory=dict)
    recipe: dict[str, Any] | None = None
    evasion: dict[str, Any] = field(default_factory=dict)
    shift: int = 0

    def stand_in(self, message: str) -> None:
        self.config.model.warn("module", message, "stand_in")


def read_model(config: Config, data: Data, block: Block | None = None) -> Model:
    block = block or config.model
    model = Model(config, data, block.block("model_kwargs"), block.block("wrapper_kwargs"))
    files = block.take("weights_file", Names | dict[str, str]) or None
    if baseline := config.part(block, BASELINES, "model"):
        if not isinstance(files, str | None):
            raise block.fault("weights_file", "this model takes one file. Give its name.")
        model.block = {"weights": _weights(config, block, files)} if files else {}
        baseline(model)
    else:
        args = {"function": config.code(block), "weights_path": _weights(config, block, files)}
        args |= {"model_kwargs": model.kwargs.rest(), "wrapper_kwargs": model.wrapper.rest()}
        args |= {"channels_last": True} if data.known else {}
        model.block, model.recipe = {"source": OWN_MODEL, "args": args}, {"optimizer": "own"}
        if config.kind.task == "detection" or config.kind.variety in ("many", "baddet"):
            model.block["outputs"], args["detects"] = "boxes", True
        elif config.kind.variety == "single":
            model.block["outputs"], args["detects"] = "track", True
    _clip_values(model)
    predicting = block.block("predict_kwargs")
    predicting.idle("A recogniser always gives its transcript.", "transcription_output")
    predicting.idle("The batch size is chosen from the model's memory use, or by --batch-size.", "batch_size")
    predicting.unread("The network is called directly, with its input alone, so this has no effect.")
    return model


def _weights(config: Config, block: Block, files: Any) -> Any:
    """Return the paths in the shape that the names have."""
    if isinstance(files, list):
        return [_weights(config, block, file) for file in files]
    if isinstance(files, dict):
        return {key: _weights(config, block, file) for key, file in files.items()}
    if files is None:
        return None
    if message := config.folders.missing_weights(files):
        if beside := next((folder / files for folder in config.beside if (folder / files).is_file()), None):
            return str(beside)
        config.lacks(block, "weights_file", message)
    return str(config.folders.weights_file(files))


def _clip_values(model: Model) -> None:
    if (ends := model.wrapper.take("clip_values", tuple[Number | list[Number], Number | list[Number]])) is None:
        return
    if np.shape(ends[0]) != np.shape(ends[1]):
        raise model.wrapper.fault("clip_values", "give as many upper ends as lower ones.")
    pairs, is_audio = np.array(ends).T, model.config.kind.variety == "audio"
    usual = np.array(RANGES if pairs.ndim == 2 else (-1, 1) if is_audio else (0, 1))
    if pairs.shape == usual.shape and np.allclose(pairs, usual):
        return
    if is_audio or (pairs.ndim == 1 and model.data.known and model.config.kind.variety != "so2sat"):
        model.wrapper.warn("clip_values", f"Examples keep to the data's own range, {usual[0]} to {usual[1]}.")
    else:
        model.data.set_range(pairs.tolist())


def _plain(source: str, classes: int, recipe: dict[str, Any], model: Model) -> None:
    model.block |= {"source": f"builtin:{source}"} | (
        {} if "weights" in model.block else {"args": {"classes": classes}}
    )
    model.recipe = recipe


def _keras_micronnet(model: Model) -> None:
    _plain("micronnet", 43, _sgd(0.01, 0), model)
    model.stand_in("Armory's PyTorch MicronNet stands in for its Keras one, which pads and has one more dense layer.")


def _resnet18(recipe: Callable[[float], dict[str, Any]], model: Model) -> None:
    kwargs, wrapper = model.kwargs, model.wrapper
    name = "cifar_resnet18" if kwargs.take("cifar_stem", bool) else "resnet18"
    _plain(
        name,
        classes := kwargs.take("num_classes", Count, 1000),
        recipe(wrapper.take("learning_rate", Positive, 0.1)),
        model,
    )
    if wrapper.take("nb_classes", Count, classes) != classes:
        raise wrapper.fault("nb_classes", f"the network has {classes} classes. Make model_kwargs.num_classes agree.")
    model.block["mean"] = kwargs.take("data_means", list[Number], [0.485, 0.456, 0.406])
    model.block["std"] = kwargs.take("data_stds", list[Positive], [0.229, 0.224, 0.225])
    kwargs.unless("No weights are downloaded, so it starts from weights_file, or else untrained.", pretrained=False)
    wrapper.idle("The data decides the input's shape.", "input_shape")


def _resnet50(model: Model) -> None:
    model.block["source"], model.recipe = "torchvision:resnet50.IMAGENET1K_V1", _adam(0.003)
    model.kwargs.unless("It has the weights of weights_file, or else torchvision's.", pretrained=True)


def _sincnet(model: Model) -> None:
    _plain("sincnet", 40, {"optimizer": "rmsprop", "learning_rate": 0.001, "alpha": 0.95}, model)
    if model.kwargs.take("predict_mode", Literal["all", "random"], "all") != "all":
        model.kwargs.warn("predict_mode", "The scores are the mean over all windows of a clip, and not a random one's.")


def _mars(model: Model) -> None:
    _plain("mars", 101, _sgd(0.001, 1e-3), model)
    model.data.trained |= STACK
    if model.kwargs.take("model_status", Literal["ucf101_trained", "kinetics_pretrained"]) == "kinetics_pretrained":
        model.block |= {"args": {"classes": 101}, "new_head": True}
    if model.config.model.values.get("fit"):
        model.config.model.note("fit", "All layers are trained, on the first 16 frames of each video.")


def _deepspeech(model: Model) -> None:
    name = model.wrapper.take("pretrained_model", Literal["an4", "librispeech", "tedlium"], "librispeech")
    model.block["source"] = "builtin:deepspeech2"
    if "weights" not in model.block:
        path = model.config.folders.weights_file(f"{name.removesuffix('lium')}_pretrained_v3.ckpt")
        model.block["weights"] = str(path)
        if not path.exists():
            message = f"The weights {path} do not exist. Get them from {DEEPSPEECH}, or give --weights-dir."
            model.config.lacks(model.wrapper, "pretrained_model", message)


def _hubert(model: Model) -> None:
    folder = model.config.folders.weights / HUBERT
    model.block["source"] = f"hf:{folder}" if folder.is_dir() else f"hf:facebook/{HUBERT}"
    model.config.model.note(
        "module", f"This is facebook/{HUBERT}, from {folder} if that exists, and else from the hub."
    )


def _faster_rcnn(source: str, classes_key: str, model: Model) -> None:
    kwargs = model.kwargs
    args = {classes_key: kwargs.take("num_classes", Count), **{key: kwargs.take(key, Count) for key in SIDES}}
    if source == FASTER_RCNN:
        args |= {key: kwargs.take(key) for key in [*kwargs.values] if key.startswith(("box_", "rpn_", "image_"))}
    kwargs.unless("All weights come from weights_file.", pretrained=False, pretrained_backbone=False)
    model.wrapper.idle("Attacks climb the goal's own objective, and not a training loss.", "attack_losses")
    if "weights" not in model.block:
        raise model.config.model.fault("weights_file", "this detector is not trained here. Name its weights.")
    model.block |= {"source": source, "args": {key: value for key, value in args.items() if value is not None}}


def _coco_detector(model: Model) -> None:
    model.block["source"], model.shift = FASTER_RCNN, 1
    model.block["args"] = {key: model.kwargs.take(key, Count) for key in SIDES if key in model.kwargs}
    if "weights" not in model.block and (path := model.config.folders.weights_file(COCO_WEIGHTS)).exists():
        model.block["weights"] = str(path)
    model.stand_in(
        f"torchvision's Faster R-CNN for COCO stands in for TensorFlow's, from {COCO_WEIGHTS} in --weights-dir or "
        "else by download. APRICOT's patches were not made for it, so expect them to work less well."
    )


def _byte_tracker(model: Model) -> None:
    _faster_rcnn(FASTER_RCNN, "num_classes", model)
    wrapper, linking = model.wrapper, model.wrapper.block("BYTE_kwargs")
    frames = linking.take("frame_rate", Positive, 30) / 30 * linking.take("track_buffer", Whole, 20)
    model.evasion["bytetrack"] = {
        "track_score": linking.take("track_thresh", Share, 0.65),
        "weak_score": max(wrapper.take("conf_thresh", Share, 0.1), 0.1),
        "match_iou": round(1 - linking.take("match_thresh", Share, 0.5), 6),
        "lost_seconds": frames / CARLA_RATE,
        "nms_iou": wrapper.take("nms_thresh", Share, 0.5),
    }
    wrapper.idle(ONE_FORM, "coco_format")
    wrapper.unless("The classes that the truth scores are tracked.", tracked_classes=["pedestrian"])


def _goturn(model: Model) -> None:
    model.block["source"] = "builtin:goturn"


def _yolo(model: Model) -> None:
    model.block |= {"source": "builtin:yolov3", "args": {"classes": 3}}
    model.recipe = _sgd(0.01, 0)
    model.kwargs.unless("No Darknet config is read: this is YOLOv3, with 3 classes.", model_path="yolov3.cfg")
    model.data.tested["size"] = model.data.trained["size"] = 416


_PREFIX = "armory.baseline_models."
_SMALL = {
    "mnist": partial(_plain, "mnist_cnn", 10, _adam(0.003)),
    "cifar": partial(_plain, "cifar_cnn", 10, _adam(0.003)),
}
_MULTIMODAL = "pytorch.carla_multimodality_object_detection_frcnn"
BASELINES: dict[str, Any] = {
    f"{_PREFIX}{name if ':' in name else f'{name}:get_art_model'}": build
    for name, build in {
        **{f"{library}.{name}": build for name, build in _SMALL.items() for library in ("keras", "pytorch")},
        "tf_graph.mnist": _SMALL["mnist"],
        "keras.densenet121_resisc45": partial(_plain, "resisc_densenet121", 45, _adam(0.001)),
        "keras.so2sat": partial(_plain, "so2sat_cnn", 17, _sgd(0.01, 0) | {"momentum": 0, "nesterov": False}),
        "keras.micronnet_gtsrb": _keras_micronnet,
        "pytorch.micronnet_gtsrb": partial(_plain, "micronnet", 43, _sgd(0.01)),
        "pytorch.resnet18": partial(_resnet18, _adam),
        "pytorch.resnet18:get_art_model_sgd": partial(_resnet18, _sgd),
        "pytorch.resnet18:get_art_model_cifar_sleeper_agent": partial(_resnet18, partial(_sgd, decay=5e-4)),
        "pytorch.resnet50": _resnet50,
        "tf_graph.audio_resnet50": partial(_plain, "audio_resnet", 12, _adam(0.001)),
        "pytorch.sincnet": _sincnet,
        "pytorch.ucf101_mars": _mars,
        "pytorch.deep_speech": _deepspeech,
        "pytorch.hubert_asr_large": _hubert,
        "pytorch.xview_frcnn": partial(_faster_rcnn, FASTER_RCNN, "num_classes"),
        "tf_graph.mscoco_frcnn": _coco_detector,
        "pytorch.carla_single_modality_object_detection_frcnn": partial(_faster_rcnn, FASTER_RCNN, "num_classes"),
        f"{_MULTIMODAL}:get_art_model_mm": partial(_faster_rcnn, "builtin:fusion_rcnn", "classes"),
        f"{_MULTIMODAL}_robust_fusion:get_art_model_mm_robust": partial(
            _faster_rcnn, "builtin:robust_fusion_rcnn", "classes"
        ),
        "pytorch.carla_goturn": _goturn,
        "pytorch.carla_mot_frcnn_byte": _byte_tracker,
        "pytorch.yolov3": _yolo,
    }.items()
}
