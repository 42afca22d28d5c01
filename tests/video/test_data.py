import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from stressmark.core.classes import ClassNames
from stressmark.core.errors import InputError
from stressmark.data.opening import open_data
from stressmark.data.spec import DataSpec
from stressmark.data.video import videos
from stressmark.data.video.decoding import UnusableVideoError, read_header
from tests.tracking.layouts import in_capitals
from tests.video.footage import cut, moving, write


def opened(source, names=None, **keys):
    return open_data(DataSpec(source=source, **keys), seed=0, class_names=names)


def labels_of(data):
    return {data.samples.sample_id(row): label for row, label in zip(data.rows, data.labels.tolist(), strict=True)}


def test_files_folders_and_arrays_give_the_same_values(tmp_path):
    frames = moving()
    (tmp_path / "clip").mkdir()
    for at, frame in enumerate(frames):
        Image.fromarray(frame).save(tmp_path / "clip" / f"{at}.png")
    forms = [frames[None], frames.transpose(0, 3, 1, 2)[None], frames.transpose(3, 0, 1, 2)[None]]
    for source in (write(tmp_path / "lossless.mkv", frames, "ffv1"), tmp_path / "clip", *forms):
        read = opened(source, frames=11).samples.read([0])[0].numpy()
        np.testing.assert_allclose(read, frames[:11].transpose(0, 3, 1, 2) / 255, atol=1e-7)


@pytest.fixture
def ucf(tmp_path):
    names = [f"{kind}/v_{kind}_g0{group}_c01.avi" for kind in ("Archery", "Rowing") for group in (1, 8)]
    for name in names:
        write(tmp_path / "UCF-101" / name, moving(2))
    lists = tmp_path / "ucfTrainTestlist"
    lists.mkdir()
    (lists / "classInd.txt").write_text("1 Archery\r\n2 Biking\r\n3 Rowing\r\n")
    (lists / "testlist01.txt").write_text(f"{names[0]}\r\n{names[2]}\r\n")
    (lists / "trainlist01.txt").write_text(f"{names[1]} 1\r\n{names[3]} 3\r\n")
    (lists / "testlist02.txt").write_text(f"{names[3]}\r\nBiking/v_Biking_g08_c01.avi\r\n")
    return tmp_path, names


def test_ucf101_follows_its_split_lists_and_counts_classes_from_zero(ucf):
    root, names = ucf
    for source in (root, root / "UCF-101", root / "ucfTrainTestlist/testlist01.txt"):
        assert labels_of(opened(source)) == {names[0]: 0, names[2]: 2}
    assert labels_of(opened(root, split="train")) == {names[1]: 0, names[3]: 2}
    second = opened(root, subset="2")
    assert labels_of(second) == {names[3]: 2}
    assert "missing_videos" in [finding.code for finding in second.findings]
    with pytest.raises(InputError, match=r"no testlist03\.txt"):
        opened(root, subset="3")


def test_ucf101_in_capitals_keeps_its_split(ucf):
    root, names = in_capitals(ucf[0]), ucf[1]
    for source in (root, root / "UCFTRAINTESTLIST/TESTLIST01.TXT"):
        assert labels_of(opened(source)) == {names[0].upper(): 0, names[2].upper(): 2}


def test_classes_that_the_model_lacks_have_a_way_out(ucf):
    names = ClassNames((("cat",), ("dog",)))
    with pytest.raises(InputError, match="--unlabelled"):
        opened(ucf[0], names)
    assert opened(ucf[0], names, unlabelled=True).labels is None


def test_numbered_frames_in_class_folders_are_videos_even_with_mixed_sizes(tmp_path):
    for name, sizes in {"0/a": (16, 16, 24), "1/b": (20,)}.items():
        (tmp_path / name).mkdir(parents=True)
        for at, side in enumerate(sizes, 1):
            Image.new("RGB", (side, side)).save(tmp_path / name / f"frame_{at:04d}.jpg")
    assert sorted(opened(tmp_path).shapes) == [(1, 3, 20, 20), (3, 3, 16, 16)]
    assert sorted(opened(tmp_path, size=8).shapes) == [(1, 3, 8, 8), (3, 3, 8, 8)]


@pytest.mark.parametrize("name", ["clip.avi", "clip.mp4", "clip.mkv"])
def test_a_cut_off_file_is_named(tmp_path, name):
    path = write(tmp_path / name, moving(40))
    assert read_header(path).frames == 40
    with pytest.raises(UnusableVideoError, match=f"{name} is .*cut off"):
        read_header(cut(path))


def test_a_large_video_is_refused_before_it_is_decoded(tmp_path, monkeypatch):
    path = write(tmp_path / "long.avi", moving())
    monkeypatch.setattr("stressmark.core.limits.VIDEO_VALUES", 5 * 3 * 32 * 48)
    assert opened(path, frames=5).shapes == [(5, 3, 32, 48)]
    monkeypatch.setattr(videos, "decode_frames", lambda *_: (1 / 0 for _ in "once"))
    with pytest.raises(InputError, match=r"long\.avi .* --frames 5"):
        opened(path)
    monkeypatch.setattr("stressmark.core.limits.FRAME_PIXELS", 32 * 48 - 1)
    with pytest.raises(InputError, match=r"long\.avi has frames of 48 by 32"):
        opened(path, frames=1, size=8)


@pytest.mark.skipif(not os.environ.get("STRESSMARK_TEST_DATA"), reason="needs STRESSMARK_TEST_DATA")
def test_a_real_clip_reads_as_opencv_reads_it():
    cv2, root = pytest.importorskip("cv2"), Path(os.environ["STRESSMARK_TEST_DATA"], "ucf101")
    data, name = opened(root, frames=3), "Basketball/v_Basketball_g01_c01.avi"
    assert labels_of(data)[name] == 7
    capture = cv2.VideoCapture(str(root / "UCF-101" / name))
    expected = np.stack([capture.read()[1] for _ in range(3)])[..., ::-1].transpose(0, 3, 1, 2)
    assert np.abs(data.samples.read([2])[0].numpy() * 255 - expected).mean() < 1.5


def test_validation_rows_are_tested_on_only_where_there_are_no_test_rows(tmp_path):
    for name in "abc":
        write(tmp_path / f"{name}.avi", moving(2))
    (table := tmp_path / "videos.csv").write_text("file,label,split\na.avi,0,train\nb.avi,1,val\nc.avi,2,test\n")
    assert labels_of(opened(table)) == {"c.avi": 2}
    with pytest.raises(InputError, match="Leave --labels out"):
        opened(table, labels=table)
    table.write_text("file,label,split\na.avi,0,train\nb.avi,1,val\n")
    assert labels_of(opened(table)) == {"b.avi": 1}


def test_a_further_folder_beside_the_splits_does_not_merge_them(tmp_path):
    for name in ("train/0/a.avi", "test/1/b.avi"):
        write(tmp_path / name, moving(2))
    (tmp_path / "docs").mkdir()
    assert labels_of(opened(tmp_path)) == {"1/b.avi": 1}


def test_frames_are_in_the_order_of_their_numbers_whatever_their_case(tmp_path):
    for name in (names := ["frame1.png", "Frame2.png", "frame3.png", "FRAME10.PNG"]):
        Image.new("RGB", (4, 4)).save(tmp_path / name)
    assert videos.frame_names(tmp_path) == names
