"""Each shipped plan meets small data in its own layout. Staging makes every check that can refuse a run."""

import numpy as np
import pytest
import soundfile
from ruamel.yaml import YAML

from stressmark.api.planning import load_plan
from stressmark.api.shipped import shipped_plans
from stressmark.core.boxes import Boxes
from stressmark.runner.estimating.rehearsals import rehearsal_of
from stressmark.runner.staging import choose_hardware, stage
from stressmark.training.job import TrainingJob
from tests.detection import layouts
from tests.speech.tones import SmallCtc, spoken
from tests.tracking.layouts import moving_squares, write_carla_mot, write_carla_single
from tests.video import footage

DRAWS = np.random.default_rng(0)
BOX = [8, 8, 40, 40]
# A small model of the same task takes the place of each large one.
RCNN = {"source": "builtin:small_rcnn"}
COCO = RCNN | {"args": {"classes": 4}, "class_names": ["background", "person", "bicycle", "car"]}
CNN = {"source": "builtin:cifar_cnn"}


def photos(count, side=64):
    return list(DRAWS.integers(0, 256, (count, side, side, 3), np.uint8))


def arrays(root, side=32, channels=3):
    for split in ("train", "test"):
        np.savez(
            root / f"{split}.npz",
            x=DRAWS.integers(0, 256, (60, side, side, channels), np.uint8),
            y=np.arange(1, 61) % 3,
        )
    return root


def gtsrb(root):
    tests = [f"Final_Test/Images/{at:05}.ppm" for at in range(6)]
    for name in (*tests, *(f"Final_Training/Images/{at % 3:05}/00000_{at:05}.ppm" for at in range(30))):
        layouts.save(root / "GTSRB" / name, photos(1, 30)[0] // 2)
    rows = "".join(f"{at:05}.ppm;{at % 3}\n" for at in range(6))
    (root / "GTSRB" / "GT-final_test.csv").write_text(f"Filename;ClassId\n{rows}")
    return root


def librispeech(root):
    for speaker in (1, 2):
        (folder := root / str(speaker) / "7").mkdir(parents=True)
        names = [f"{speaker}-7-{at:04}" for at in range(4)]
        for at, name in enumerate(names):
            soundfile.write(folder / f"{name}.flac", spoken("AB C" * 3, 4 * speaker + at), 8000)
        (folder / f"{speaker}-7.trans.txt").write_text("".join(f"{name} HE IS HERE\n" for name in names))
    return root


def so2sat(root):
    for name in ("training", "validation"):
        layouts.write_so2sat(
            root / f"{name}.h5", DRAWS.random((6, 32, 32, 8)), DRAWS.random((6, 32, 32, 10)), [0, 1] * 3
        )
    return root


def minicoco(root):
    for split in ("train", "val"):
        boxes = [Boxes.of([BOX], [5 + at % 3]) for at in range(30)]
        layouts.write_coco(root, photos(30), boxes, {5: "airplane", 6: "bus", 7: "train"}, split=split)
    return root


def ucf101(root):
    for label in (0, 1):
        footage.write(root / str(label) / "clip.avi", footage.moving(4, 64, 96, label))
    return root


def apricot(root):
    return layouts.write_apricot(
        root, photos(1), [Boxes.of([BOX], [1])], {1: "person", 3: "car"}, [Boxes.of([BOX], [3])]
    )


def recogniser():
    return SmallCtc("_ ABCDEFGHIJKLMNOPQRSTUVWXYZ")


STAND_INS = {
    "apricot": (COCO, apricot),
    "asr-benchmark": ({"source": recogniser}, librispeech),
    "audio-asr": ({"source": recogniser}, librispeech),
    "audio-classification": ({"source": "builtin:spectrogram_cnn"}, librispeech),
    "baddet": ({"source": "builtin:small_yolo", "args": {"classes": 3}}, minicoco),
    "carla-detection": (
        RCNN | {"args": {"channels": 6}},
        lambda root: layouts.write_carla(root, photos(1), [Boxes.of([BOX], [1])]),
    ),
    "carla-mot": (RCNN, lambda root: write_carla_mot(root, *moving_squares())),
    "carla-video-tracking": (
        {"source": "builtin:small_goturn"},
        lambda root: write_carla_single(root, *moving_squares()),
    ),
    "cifar10": (None, arrays),
    "clbd": (None, gtsrb),
    "dapricot": (COCO, lambda root: layouts.write_dapricot(root, photos(1))),
    "dlbd": (None, gtsrb),
    "mnist": (None, lambda root: arrays(root, 28, 1)),
    "resisc45": (CNN, arrays),
    "sleeper-agent": (CNN, arrays),
    "so2sat": (None, so2sat),
    "ucf101": ({"source": footage.of_images}, ucf101),
    "witches-brew": (CNN, arrays),
    "xview": (
        RCNN | {"args": {"classes": 63}},
        lambda root: layouts.write_xview(root, photos(1), [Boxes.of([BOX], [15])]),
    ),
}


@pytest.mark.parametrize("name", sorted(shipped_plans().keys() - {"starter"}))
def test_a_shipped_plan_and_its_rehearsal_fit_data_of_its_layout(name, tmp_path):
    (model, write), written = STAND_INS[name], YAML(typ="safe", pure=True).load(shipped_plans()[name])
    # The model that rates a contradiction is a download.
    written["evaluations"] = [one for one in written["evaluations"] if one.get("goal") != "contradiction"]
    where = "data_dir" if write is gtsrb else "source"
    changes = {("data", where): write(tmp_path)} | ({("data", "size"): 64} if name == "baddet" else {})
    plan, job = load_plan(written | ({"model": model} if model else {}), {}, changes), None
    if plan.training:
        job = TrainingJob(plan.training, plan.model, tmp_path / "run", seed=0, trust_pickle=False)
        plan = plan.model_copy(update={"model": job.planned.spec})
    for staged in stage(plan, choose_hardware("cpu"), trust_pickle=False, trained=job and job.planned.trained):
        rehearsal = rehearsal_of(staged)
        types = [
            {type(unit.work) for unit in one.units()} for one in (staged.evaluation, rehearsal.at(rehearsal.first))
        ]
        assert types[0] == types[1] != set()


@pytest.mark.parametrize("name", ["dlbd", "clbd"])
def test_the_backdoor_plans_train_and_test_on_equalised_signs(name, tmp_path):
    """The photos reach half of the range, and a flat histogram fills it."""
    written = YAML(typ="safe", pure=True).load(shipped_plans()[name])
    plan = load_plan(written, {}, {("data", "data_dir"): gtsrb(tmp_path)})
    (staged,) = stage(plan, choose_hardware("cpu"), trust_pickle=False)
    for some in (staged.evaluation.scenario.examples, staged.evaluation.scenario.tested):
        assert some.inputs.shape[1:] == (3, 48, 48)
        assert some.inputs.max() > 200
