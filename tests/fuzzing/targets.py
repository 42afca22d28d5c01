"""What is fuzzed. Each target writes sound files into a folder, and returns a call that reads them.

No call runs code that a file names, or can reach a download.
"""

import gzip
import json
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile

import stressmark
from benchmarks.armory_samples import write_sets
from stressmark.core.boxes import Boxes
from stressmark.core.classes import ObjectClasses
from stressmark.data.armory.sets import SETS
from stressmark.data.audio import Hearing
from stressmark.data.class_files import read_class_names
from stressmark.data.corners import read_corners
from stressmark.data.detection.coco import read_coco
from stressmark.data.detection.predictions import Reading, read_predictions
from stressmark.data.opening import open_data
from stressmark.data.spec import DataSpec
from stressmark.data.tracking.track_files import read_predicted, read_truth
from stressmark.data.transcript_pairs import read_pairs
from stressmark.evaluations.privacy import score_files
from tests.commands.test_cifar_c import CONFIG
from tests.data.helpers import LABELS, PIXELS, names, write_images
from tests.data.test_array_files import archive, cifar_files, idx
from tests.detection import layouts
from tests.detection.layouts import write_text
from tests.fuzzing.armory_configs import CONFIGS
from tests.pepr import files as pepr
from tests.tracking import layouts as footage
from tests.video import footage as films

PHOTOS = list(np.random.default_rng(0).integers(0, 256, (2, 40, 48, 3), dtype=np.uint8))
BOXES = [Boxes.of([[4, 6, 36, 26], [30, 10, 48, 40]], [1, 2]), Boxes.of([[0, 20, 20, 30]], [2])]
NAMES = {1: "cat", 2: "dog"}
PLAN = """model: {source: net.py:build, weights: w.pt, mean: [0.5, 0.5, 0.5], std: 0.25, class_names: [a, b]}
data: &data {source: x.npz, limit: 10, range: [0, 1], rows: {values: [1, 2], without: [2]}, subset: [a], size: 8}
training: {epochs: 2, optimizer: sgd, schedule: multisteplr, milestones: [1], best: b.safetensors}
evaluations:
  - {kind: evasion, name: linf, eps: [2/255, 0.1], attack: [fgsm, {kind: pgd, steps: 3}], defense: "jpeg:75"}
  - {kind: evasion, name: patch, patch: 5%, place: [1, 2], target: 1, data: {corners: [0, 0, 9, 0, 9, 9, 0, 9]}}
  - {kind: corruption, corruptions: [snow, blur], severities: [1, 3], data: *data, tags: {team: a}}
  - {kind: poisoning, source: 0, target: 1, fraction: [0.1], defense: [spectral]}
  - {kind: privacy, scores: scores.csv}
require:
  - linf[eps=0.1].robust_accuracy.low >= 40%
time_budget: 1h30m
keep_examples: 3
seed: 1
"""

TARGETS = {}


def target(write):
    TARGETS[write.__name__] = write
    return write


def opening(source, *, model=None, hearing=None, detects=None, follows=False, **settings):
    def call():
        spec = DataSpec(source=source, **settings)
        kinds = {"hearing": hearing, "detects": detects, "follows": follows}
        data = open_data(spec, seed=0, class_names=model, name_classes=True, **kinds)
        return data.hash, data.samples.read(data.rows[:1].tolist())

    return call


def detecting(source, **settings):
    return opening(source, detects=ObjectClasses(1), **settings)


@target
def plan(folder):
    return partial(stressmark.check, write_text(folder / "plan.yaml", PLAN))


@target
def tutorial_config(folder):
    return partial(stressmark.check, write_text(folder / "config.yaml", CONFIG))


@target
def pepr_runner(folder):
    entries = pepr.entry("ART_FastGradientMethod", {"eps": 0.1}), pepr.entry("mia", pepr.MIA, pepr.SHADOWS)
    return partial(stressmark.check, pepr.write(*entries, to=folder / "runner.yaml"))


@target
def armory_config(folder):
    files = [write_text(folder / f"{name}.json", json.dumps(one, indent=1)) for name, one in CONFIGS.items()]
    return lambda: [stressmark.check(file) for file in files]


@target
def manifest(folder):
    write_images(folder, "a.png", "b.jpg")
    return opening(write_text(folder / "list.csv", 'Title\nfile;label;split\na.png;0;test\n"b.jpg";1;test\n'))


@target
def vectors(folder):
    return opening(write_text(folder / "v.csv", "id;a;b;label\n1;0,5;0,25;0\n2;1;1e-3;1\n"))


@target
def class_names(folder):
    files = {"a.txt": "0 n01440764 tench\n1 n02077923 'sea lion', seal\n", "b.json": '{"0": ["a", "b"], "1": "c"}'}
    paths = [write_text(folder / name, text) for name, text in files.items()]
    return lambda: [read_class_names(path) for path in paths]


@target
def images(folder):
    return opening(write_images(folder, "0/a.png", "0/b.jpg", "1/c.tif", "1/d.gif", "1/e.bmp", "1/f.webp", "1/g.ppm"))


@target
def npy(folder):
    np.save(folder / "x.npy", np.asfortranarray(PIXELS))
    np.save(folder / "y.npy", LABELS)
    return opening(folder)


@target
def npz(folder):
    np.savez(folder / "test_0.npz", x=PIXELS, y=LABELS)
    np.savez_compressed(folder / "test_1.npz", x=PIXELS, y=LABELS)
    return opening(folder)


@target
def parquet(folder):
    photos = [
        {"bytes": file.read_bytes(), "path": None} for file in sorted(write_images(folder, "a.png", "b.png").iterdir())
    ]
    described = {"huggingface": json.dumps({"info": {"features": {"label": {"names": ["a", "b"]}}}})}
    for at, inputs in enumerate((photos, [[[0.5, 1]], [[0, 0.25]]], [0.5, 1])):
        table = pa.table({"x": inputs, "label": [1, 0], "split": ["test"] * 2}, metadata=described)
        pq.write_table(table, folder / f"{at}.parquet", compression="none", store_schema=at == 0)
    return lambda: [opening(folder / f"{at}.parquet")() for at in range(3)]


@target
def parquet_boxes(folder):
    photos = [file.read_bytes() for file in sorted(write_images(folder, "a.png", "b.png").iterdir())]
    objects = [{"bbox": [[0, 0, 3, 1.5]], "category": [1], "area": [3]}, {"bbox": [], "category": [], "area": []}]
    described = {"info": {"features": {"objects": {"feature": {"category": {"names": ["a", "b"]}}}}}}
    table = pa.table({"image": photos, "objects": objects}, metadata={"huggingface": json.dumps(described)})
    pq.write_table(table, folder / "set.parquet", compression="none")
    return opening(folder / "set.parquet", detects=ObjectClasses(0, 2), box_format="xywh")


def armory_records(name, folder):
    write_sets(folder, [name])
    for file in folder.rglob("*-train*"):
        file.unlink()
    task = SETS[name].task
    kinds = {"hearing": Hearing(transcribes=task == "speech"), "follows": task == "tracking"}
    return opening(
        folder / SETS[name].records,
        detects=ObjectClasses() if task in ("detection", "multi_tracking") else None,
        **kinds,
    )


for stored in (
    "mnist",
    "digit",
    "ucf101",
    "apricot_dev_adversarial",
    "dapricot_test_adversarial",
    "carla_obj_det_dev",
    "carla_video_tracking_dev",
    "carla_multi_object_tracking_dev",
):
    TARGETS[f"records_{stored}"] = partial(armory_records, stored)


@target
def mnist(folder):
    (folder / "t10k-images-idx3-ubyte").write_bytes(idx(PIXELS[..., 0]))
    (folder / "t10k-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx(LABELS), mtime=0))
    return opening(folder)


@target
def cifar(folder):
    for name in ("test_batch", "batches.meta"):
        (folder / name).write_bytes(cifar_files("python")[name])
    (folder / "binary.tar.gz").write_bytes(archive(cifar_files("binary")))
    return lambda: [opening(source)() for source in (folder, folder / "binary.tar.gz")]


@target
def coco(folder):
    screens = [layouts.middle_screen(photo).round() for photo in PHOTOS]
    return detecting(layouts.write_coco(folder, PHOTOS, BOXES, NAMES, screens=screens, scenes="aa"))


@target
def yolo(folder):
    return detecting(layouts.write_yolo(folder, PHOTOS, BOXES, NAMES))


@target
def voc(folder):
    return detecting(layouts.write_voc(folder, PHOTOS, BOXES, NAMES))


@target
def xview(folder):
    return detecting(layouts.write_xview(folder, PHOTOS, [Boxes.of(one.corners, one.labels + 10) for one in BOXES]))


@target
def apricot(folder):
    return detecting(layouts.write_apricot(folder, PHOTOS, BOXES, NAMES, [Boxes.of([1, 1, 9, 9], [1])] * 2))


@target
def dapricot(folder):
    return detecting(layouts.write_dapricot(folder, PHOTOS[:1]))


@target
def carla(folder):
    return detecting(layouts.write_carla(folder, PHOTOS, BOXES), modality="both")


@target
def detections(folder):
    truth = write_text(folder / "truth.json", json.dumps(layouts.coco_content("ab", PHOTOS, BOXES, NAMES)))
    found = [{"image_id": image, "category_id": 1, "bbox": [4, 6, 30, 20], "score": 0.5 / image} for image in (1, 2)]
    file = write_text(folder / "found.json", json.dumps(found))

    def call():
        read = read_predictions(file, read_coco(truth))
        return read.check_boxes(Reading()), read.check_classes(Reading()), read.boxes(Reading())

    return call


@target
def mot(folder):
    source = footage.write_mot(folder, *footage.moving_squares(2, objects=2))
    return opening(source, model=names("background", "person"), detects=ObjectClasses(1, 2))


@target
def single_object(folder):
    footage.write_otb(folder / "a", *footage.moving_squares(2))
    footage.write_carla_single(folder / "b", *footage.moving_squares(2))
    return lambda: [opening(folder / name, follows=True)() for name in "ab"]


@target
def tracks(folder):
    _, squares = footage.moving_squares(3, objects=2)
    truth = write_text(folder / "gt.txt", footage.mot_text(squares))
    found = write_text(folder / "found.txt", footage.mot_text(squares, "1,-1,-1,-1", " "))
    corners = write_text(folder / "corners.csv", "x1,y1,x2,y2,x3,y3,x4,y4\n0,0,9,0,9,9,0,9\n")
    return lambda: (read_predicted(found, read_truth(truth)), read_corners(corners))


@target
def clips(folder):
    for name in ("a.wav", "b.flac"):
        soundfile.write(folder / name, 0.5 * np.sin(np.arange(400)), 8000)
    text = '{"file": "a.wav", "text": "one"}\n{"file": "b.flac", "text": "two"}\n'
    return opening(write_text(folder / "list.jsonl", text), hearing=Hearing(16000, transcribes=True))


@target
def transcripts(folder):
    heard = write_text(folder / "heard.csv", "id,hypothesis\nutt_1,one too\nutt_2,three\n")
    return partial(read_pairs, heard, write_text(folder / "truth.txt", "utt_1 one two\nutt_2 three\n"))


@target
def videos(folder):
    films.write(folder / "a" / "x.avi", films.moving(2, 16, 16))
    films.write(folder / "b" / "y.mp4", films.moving(2, 16, 16))
    return opening(write_text(folder / "list.txt", "a/x.avi 0\nb/y.mp4 1\n"))


@target
def membership(folder):
    table = write_text(folder / "s.csv", "id;member;label;score;p0;p1\n1;TRUE;0;1.234,5;0,9;0,1\n2;0;1;0,5;50%;0,5\n")
    np.savez(arrays := folder / "s.npz", member=[1, 0], label=[0, 1], score=[0.9, 0.1], logits=np.eye(2) * 3)
    readers = score_files.read_saved_scores, score_files.read_saved_predictions
    return lambda: [read(file) for read in readers for file in (table, arrays)]
