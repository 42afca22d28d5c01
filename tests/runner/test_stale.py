"""What a folder held before never changes a figure, a sample or an example."""

import errno
from functools import partial

import numpy as np
import pytest
from PIL import Image

import stressmark
from stressmark.evaluations import blocks
from stressmark.evaluations.evasion.attacking import AttackBlock
from stressmark.evaluations.poisoning.victims import Train
from stressmark.store import folder as run_folder
from stressmark.store.folder import RunFolder
from stressmark.transforms.stages import Stage
from tests.detection.cells import OpenCells
from tests.runner import cases
from tests.runner.cases import tables
from tests.tracking import layouts
from tests.tracking.test_textures import standing

pytestmark = pytest.mark.usefixtures("no_report")


def interrupt(patch, work, after):
    """Return a list that gains an item for each unit of this work. The one that follows `after` is interrupted."""
    begun, run = [], work.run

    def counted(*arguments):
        begun.append(1)
        if len(begun) == after + 1:
            raise KeyboardInterrupt
        return run(*arguments)

    patch.setattr(work, "run", counted)
    return begun


def shifted(model, x, y, *, by):
    return (x + by).clamp(0, 1)


def test_other_linking_follows_the_clean_video_again(tmp_path):
    layouts.write_mot(tmp_path / "set", *standing(3))
    given = {"patch": 4, "steps": 1, "out": tmp_path / "run", "quiet": True}
    first, second = (
        stressmark.attack(OpenCells().eval(), tmp_path / "set", bytetrack=linking, **given).metrics["clean_hota"].value
        for linking in ({}, {"start_score": 1})
    )
    assert (first, second) == (pytest.approx(1), 0)


def test_other_channel_ranges_score_a_defended_model_again(tmp_path):
    given = {"attack": "fgsm", "defense": "bit-depth:1", "keep_scores": True, "range": [[0, 1], [0, 4], [0, 4]]}
    cases.evasion(tmp_path, out=tmp_path, **given | {"range": [[0, 4], [0, 1], [0, 1]]})
    assert tables(cases.evasion(tmp_path, out=tmp_path, **given)) == tables(cases.evasion(tmp_path, **given))


def test_a_users_own_class_of_stage_is_never_reused(tmp_path):
    class Dimmed(Stage, frozen=True):
        share: float = 1.0

        def apply(self, batch):
            return batch * self.share

    runs = (cases.evasion(tmp_path, attack="fgsm", defense=Dimmed(kind="dimmed"), out=tmp_path) for _ in range(2))
    assert [run.evaluations[0].reused for run in runs] == [False, False]


def test_examples_from_elsewhere_that_change_during_an_interruption_are_judged_again(tmp_path, monkeypatch):
    monkeypatch.setitem(blocks.BLOCK_LIMITS, "cpu", (8, 2**23))
    attack = partial(cases.evasion, tmp_path, attack={"kind": "preloaded", "examples": tmp_path / "adv.npz"}, eps=1)
    np.savez(tmp_path / "adv.npz", x=cases.IMAGES[0])
    interrupt(monkeypatch, AttackBlock, after=2)
    with pytest.raises(KeyboardInterrupt):
        attack(out=tmp_path / "run")
    np.savez(tmp_path / "adv.npz", x=1 - cases.IMAGES[0])
    assert tables(attack(out=tmp_path / "run")) == tables(attack())


@pytest.mark.parametrize(("edit", "left"), [("", 1), ("# edited\n", 2)])
def test_trainings_with_a_users_own_trigger_outlast_an_interruption(tmp_path, monkeypatch, edit, left):
    (file := tmp_path / "own.py").write_text(source := "def stamp(batch):\n    return batch / 2\n")
    given = {"trigger": {"kind": "own", "function": f"{file}:stamp"}, "fraction": [0.25, 0.5], "recipe": {"epochs": 1}}
    begun = interrupt(monkeypatch, Train, after=2)
    with pytest.raises(KeyboardInterrupt):
        cases.poisoning(tmp_path, out=tmp_path / "run", **given)
    file.write_text(source + edit)
    cases.poisoning(tmp_path, out=tmp_path / "run", **given)
    assert len(begun) == 3 + left
    cases.poisoning(tmp_path, out=tmp_path / "run", **given)
    assert len(begun) == 3 + left + 2


def test_an_edit_to_the_model_during_a_run_trains_nothing_under_the_old_key(tmp_path, monkeypatch):
    def edited_after(*arguments, run=Train.run):
        output = run(*arguments)
        file.write_text(source.replace("ReLU", "Tanh"))
        return output

    def poison(**out):
        given = {"source": 0, "target": 2, "seeds": 1, "recipe": {"epochs": 1}, "layout": "nchw", "quiet": True}
        return stressmark.poison(f"{file}:build", cases.records(0), cases.records(1), **given | out)

    source = "from torch.nn import *\ndef build():\n    return Sequential(Flatten(), Linear(192, 4), ReLU())\n"
    (file := tmp_path / "net.py").write_text(source)
    with monkeypatch.context() as patch:
        patch.setattr(Train, "run", edited_after)
        entry = poison(out=tmp_path / "run").evaluation()
    assert (entry.status, "net.py changed during the run" in entry.findings[0].message) == ("failed", True)
    file.write_text(source)
    assert tables(poison(out=tmp_path / "run")) == tables(poison())


def test_two_own_attacks_of_one_name_keep_their_own_examples(tmp_path):
    evaluations = [{"kind": "evasion", "eps": 1, "attack": partial(shifted, by=by)} for by in (0.5, -0.5)]
    plan = {"model": cases.small_cnn(), "data": cases.IMAGES, "evaluations": evaluations}
    run = stressmark.run(plan, out=tmp_path, quiet=True)
    changes = (
        [one.changed[0] - one.clean for one in RunFolder(tmp_path).read_examples(entry) if one.changed]
        for entry in run.evaluations
    )
    assert [np.sign(np.mean(some)) for some in changes] == [1, -1]


def test_earlier_results_stay_whole_if_the_next_cannot_be_written(tmp_path, monkeypatch):
    def write_text(path, text, write=run_folder.write_text):
        if path.name == "results.json":
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, text)

    def files():
        return {file: file.read_bytes() for file in tmp_path.rglob("*.*") if ".stressmark" not in file.parts}

    cases.evasion(tmp_path, attack="fgsm", out=tmp_path)
    before = files()
    monkeypatch.setattr(run_folder, "write_text", write_text)
    with pytest.raises(OSError, match="No space"):
        cases.evasion(tmp_path, attack="fgsm", eps=0.1, out=tmp_path)
    assert files() == before


def test_a_run_inside_the_data_is_no_class_of_it(tmp_path):
    for at, image in enumerate(cases.records(0, 8)[0]):
        (tmp_path / str(at % 4)).mkdir(exist_ok=True)
        Image.fromarray(image.transpose(1, 2, 0)).save(tmp_path / f"{at % 4}/{at}.png")
    given = {"patch": 6, "attack": "pgd", "steps": 2, "out": tmp_path / "runs/mine", "quiet": True}
    first, second = (stressmark.attack(cases.small_cnn(), tmp_path, **given).evaluation() for _ in range(2))
    assert (bool(first.patches), second.samples, second.reused) == (True, 8, True)


def frozen(model):
    model[1].requires_grad_(False)
    return model


def hooked(model):
    model[1].weight.register_hook(lambda gradient: 0 * gradient)
    return model


@pytest.mark.parametrize("change", [frozen, hooked])
def test_a_training_is_not_reused_once_other_weights_can_learn(tmp_path, change):
    def build(is_changed):
        return change(cases.network()) if is_changed else cases.network()

    trained, poisoned = [], []
    for is_changed in (True, True, False):
        model, given = partial(build, is_changed), {"layout": "nchw", "quiet": True}
        sets = {"train": cases.records(0), "data": cases.records(1), "epochs": 1, **given}
        trained += [stressmark.train(model=model, out=tmp_path / "train", **sets).results.training.reused]
        run = stressmark.poison(model, source=0, target=2, seeds=1, fraction=0.5, out=tmp_path / "poison", **sets)
        poisoned += [run.evaluation().reused]
    assert trained == poisoned == [False, True, False]


def test_weights_that_are_tested_on_their_own_training_data_are_warned_of(tmp_path):
    given = {"layout": "nchw", "quiet": True}
    with pytest.raises(stressmark.InputError, match="Pass a model as model="):
        stressmark.train(cases.network)
    stressmark.train(
        model=cases.network, train=cases.records(0), data=cases.records(1), epochs=1, out=tmp_path, **given
    )
    given |= {"weights": next(tmp_path.rglob("best.safetensors")), "corruptions": "contrast"}
    runs = [stressmark.corrupt(cases.network, cases.records(seed), **given) for seed in (0, 1)]
    assert ["train_test_overlap" in {one.code for one in run.evaluation().findings} for run in runs] == [True, False]
