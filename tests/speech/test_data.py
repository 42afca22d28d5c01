import json

import numpy as np
import pytest
import soundfile
from scipy.signal import resample_poly

import stressmark
from stressmark import InputError
from stressmark.data.audio import Hearing
from stressmark.data.opening import open_data
from stressmark.data.spec import DataSpec
from tests.outputs import assert_every_output_works
from tests.speech.tones import RATE, spoken

TRANSCRIBING = Hearing(RATE, transcribes=True)


def opened(source, hearing=TRANSCRIBING, **spec):
    return open_data(DataSpec(source=source, **spec), seed=0, class_names=None, name_classes=True, hearing=hearing)


def test_other_rates_channels_and_formats_are_converted_openly(recogniser, tmp_path):
    wide = resample_poly(spoken("AB C"), 441, 80)
    soundfile.write(tmp_path / "a.wav", np.stack([2 * wide, 0 * wide], 1), 44_100)
    soundfile.write(tmp_path / "b.flac", spoken("AB C"), RATE)
    soundfile.write(tmp_path / "c.MP3", wide, 44_100, format="MP3")
    run = stressmark.attack(recogniser, tmp_path, eps=0, quiet=True)
    assert run.samples()["clean_text"].to_pylist() == ["AB C"] * 3
    notes = " ".join(finding.message for finding in run.evaluation().findings)
    assert "1 clip was mixed down from 2 channels and resampled from 44,100 to 8,000 Hz" in notes
    assert run.metrics["clean_wer"].reason == "the clips have no transcripts"


def test_audio_on_the_scale_of_integers_is_rescaled_openly_or_refused():
    levels = (spoken("AB")[None] * 32768).astype(np.int16)
    data = opened(levels, sample_rate=RATE)
    np.testing.assert_array_equal(data.samples.read([0])[0], spoken("AB"))
    assert "divided by 32768" in data.findings[0].message
    with pytest.raises(InputError, match="divide 16-bit values by 32768"):
        opened(levels.astype(np.float32), sample_rate=RATE)


def test_a_list_of_clips_with_their_texts():
    assert opened([(spoken("A"), "A"), (spoken("B C"), "B C")]).transcripts == {0: "A", 1: "B C"}


def test_settings_about_labels_are_not_dropped_for_a_recogniser(clips):
    for source in (clips, [(spoken("A"), "A")]):
        assert not opened(source, unlabelled=True).transcripts
    assert "label_by_unused" in {finding.code for finding in opened(clips, label_by="word").findings}


def test_each_bad_file_gets_its_reason_and_the_rest_go_on(recogniser, clips):
    (clips / "manifest.csv").unlink()
    (clips / "empty.wav").touch()
    (clips / "text.wav").write_text("no audio")
    (clips / "cut.wav").write_bytes((clips / "0.wav").read_bytes()[:3000])
    soundfile.write(clips / "cut.flac", spoken("AB C AB C"), RATE)
    (clips / "cut.flac").write_bytes((clips / "cut.flac").read_bytes()[:3000])
    soundfile.write(clips / "silent.wav", np.zeros(RATE), RATE)
    soundfile.write(clips / "long.wav", np.full(40 * RATE, 0.1), RATE)
    run = stressmark.attack(recogniser, clips, eps=1e-4, steps=1, quiet=True)
    errors = {row["id"]: row["error"] for row in run.samples().to_pylist()}
    reasons = {"empty.wav": "empty", "text.wav": "not audio", "cut.wav": "cut off", "cut.flac": "cut off"}
    for name, reason in (reasons | {"silent.wav": "silent", "long.wav": "longer than 36 s"}).items():
        assert reason in errors.pop(name)
    assert list(errors.values()) == [None] * 4
    assert run.metrics["attack_success_rate"].value == run.metrics["wer_vs_clean"].value == 0.6


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("list.tsv", "\ufeffclient_id\tPath\tSentence\r\nx\t1.wav\tCC, ba\r\n\r\n"),
        ("list.csv", 'Export\nwav_filename;transcript\n1.wav;"CC, ba"\n'),
        ("list.jsonl", json.dumps({"audio_filepath": "1.wav", "duration": 1, "text": "CC, ba"})),
    ],
)
def test_manifests(clips, name, content):
    (clips / "manifest.csv").unlink()
    (clips / name).write_text(content, encoding="utf-8")
    assert opened(clips).transcripts == opened(clips / name).transcripts == {0: "CC, ba"}


def test_class_folders_name_the_classes_whatever_the_files_are_called(tmp_path):
    for name in ("cat/1_purr_0.wav", "dog/1_bark_0.wav", "dog/other.wav"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        soundfile.write(tmp_path / name, spoken("A"), RATE)
    data = opened(tmp_path, Hearing())
    assert data.labels[data.rows.argsort()].tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    ("name", "listed", "present", "absent"),
    [
        ("7_theo_5.wav", {}, "train", "test"),
        ("7_theo_4.wav", {}, "test", "train"),
        ("test/7_theo_5.wav", {}, "test", "train"),
        ("bed/a_nohash_0.wav", {"testing": "bed/b_nohash_0.wav"}, "train", "test"),
        ("bed/a_nohash_0.wav", {"validation": "bed/b_nohash_0.wav"}, "train", "test"),
        ("bed/a_nohash_0.wav", {"testing": "bed/a_nohash_0.wav"}, "test", "train"),
    ],
)
def test_one_official_split_never_stands_in_for_the_other(tmp_path, name, listed, present, absent):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    soundfile.write(tmp_path / name, spoken("A"), RATE)
    for part, line in listed.items():
        (tmp_path / f"{part}_list.txt").write_text(line)
    assert len(opened(tmp_path, split=present).rows) == 1
    with pytest.raises(InputError, match=f"there is no {absent} part"):
        opened(tmp_path, split=absent)


def test_a_reference_is_never_taken_for_the_prediction(tmp_path):
    (tmp_path / "heard.csv").write_text("id,reference,engine\na1,YES,NO\n")
    (tmp_path / "truth.txt").write_text("a1 YES\n")
    with pytest.raises(InputError, match='no column "hypothesis"'):
        stressmark.score(tmp_path / "heard.csv", tmp_path / "truth.txt", task="transcription")


def test_the_real_layouts(real_data):
    libri = real_data / "librispeech"
    first = opened(libri, Hearing(16_000, True), max_seconds=8, first=20)
    assert (len(first.rows), len(first.transcripts), max(first.shapes) <= (128_000,)) == (20, 20, True)
    assert len(opened(libri, max_seconds=8).rows) == 47
    test, train = (opened(libri, Hearing(), split=split) for split in ("test", "train"))
    assert np.bincount(test.labels).tolist() == [2] * 10
    assert sorted([*test.rows, *train.rows]) == list(range(80))
    digits = opened(real_data / "fsdd", Hearing(), label_by="word", limit=30)
    assert (len(digits.pool), digits.rate, len(digits.class_names)) == (300, 8000, 10)
    assert set(opened(real_data / "speech-commands").transcripts.values()) == {"bed", "cat", "happy"}


def test_saved_transcripts_are_scored_by_id_or_by_line(tmp_path, command):
    files = {
        "both.csv": "id,reference,hypothesis\na,Yes,no\nb,1 2 3 4 5 6 7 8 9,1 2 3 4 5 6 7 8 9.\n",
        "truth.txt": "u-1 YES\nu-2 A B C D E F G H I\n",
        "heard.jsonl": '{"file": "x/u-2.wav", "text": "a b c d e f g h i"}\n{"file": "x/u-1.wav", "text": ""}\n',
        "plain.txt": "No!\nA B C D E F G H I\n",
        "short.txt": "u-2 A B C D E F G H I\n",
    }
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    for name in ("both.csv", "heard.jsonl", "plain.txt", "short.txt"):
        truth = None if name == "both.csv" else tmp_path / "truth.txt"
        run = stressmark.score(tmp_path / name, truth, task="transcription", quiet=True)
        assert (run.metrics["wer"].value, run.metrics["mean_wer"].value) == (0.1, 0.5)
        assert run.evaluation().not_evaluated == (name == "short.txt")
    flags = ["--task", "transcription", "--predictions", tmp_path / "both.csv", "--out", tmp_path / "run"]
    assert command("score", *flags, "--require", "wer<=0.05").code == 1
    assert "<del>YES</del>" in (tmp_path / "run" / "report.html").read_text()
    assert_every_output_works(stressmark.Run(tmp_path / "run"), private=["<del>"])
    assert command("verify", tmp_path / "run").code == 0


def write_clips(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(root / name, spoken("A"), RATE)


def names_in(data):
    return sorted(map(data.samples.sample_id, data.rows))


def test_a_manifests_split_column_keeps_training_clips_out_of_the_test(tmp_path):
    write_clips(tmp_path, "a.wav", "b.wav", "c.wav")
    (tmp_path / "clips.csv").write_text("file,text,split\na.wav,A,train\nb.wav,A,Test\nc.wav,A,val\n")
    assert (names_in(opened(tmp_path)), names_in(opened(tmp_path, split="train"))) == (["b.wav"], ["a.wav"])


def test_a_further_folder_beside_the_splits_does_not_merge_them(tmp_path):
    write_clips(tmp_path, "train/a.wav", "test/b.wav")
    (tmp_path / "docs").mkdir()
    assert names_in(opened(tmp_path)) == ["b.wav"]


def test_librispeechs_training_part_among_the_test_clips_is_warned_of(tmp_path):
    write_clips(tmp_path, "train-clean-100/1/2/1-2-0000.flac", "test-clean/3/4/3-4-0000.flac")
    assert "train-clean-100" in {one.code: one.message for one in opened(tmp_path).findings}["mixed_splits"]
    assert "mixed_splits" not in {one.code for one in opened(tmp_path / "test-clean").findings}


@pytest.mark.parametrize("source", ["a.wav", "clips.csv"])
def test_labels_that_would_not_be_read_are_refused(tmp_path, source):
    write_clips(tmp_path, "a.wav")
    for name in ("clips.csv", "other.csv"):
        (tmp_path / name).write_text("file,text\na.wav,A\n")
    with pytest.raises(InputError, match="Leave --labels out"):
        opened(tmp_path / source, labels=tmp_path / "other.csv")


@pytest.mark.parametrize(
    ("rows", "wer"),
    [
        (["open the door,911 open the door", "shut the door,112 shut the door"], 1 / 3),
        (["12 main street,21 main street", "21 main street,12 main street"], 1 / 3),
        (["3,3", "3,4", "5,5", "5,5"], 1 / 4),
    ],
)
def test_a_number_in_a_transcripts_cell_is_a_word_and_no_id(tmp_path, rows, wer):
    (tmp_path / "both.csv").write_text("\n".join(["reference,hypothesis", *rows]))
    run = stressmark.score(tmp_path / "both.csv", task="transcription", quiet=True)
    assert run.metrics["wer"].value == pytest.approx(wer)
