import math

import jiwer
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from stressmark.attacks.speech.kenansville import without_weakest
from stressmark.attacks.threats.balls import Linf
from stressmark.attacks.threats.loudness import SIXTEEN_BITS, RelativeL2, scales, share
from stressmark.attacks.threats.masking import masking_threshold, power
from stressmark.core.packing import pack
from stressmark.tasks.transcription.text import differences, normalised, word_edits
from stressmark.tasks.transcription.wer import edits_at_worst, error_rates
from stressmark.transforms.acoustics import Mp3, Multipath, Room, room_response
from tests.speech.tones import spoken

SENTENCES = st.lists(st.sampled_from("ABCD"), min_size=1, max_size=8).map(" ".join)


def test_case_and_punctuation_are_no_errors():
    assert word_edits("OPEN THE DOOR", "Open the door.") == 0
    assert normalised("  'Don\u2019t,' she said—twice… Straße ") == "DON'T SHE SAID TWICE STRASSE"


@given(SENTENCES, SENTENCES)
def test_word_errors_are_those_of_jiwer(reference, heard):
    counted = jiwer.process_words(reference, heard)
    assert word_edits(reference, heard) == counted.substitutions + counted.deletions + counted.insertions
    pieces = differences(reference, heard)
    assert " ".join(text for kind, text in pieces if kind != "insert") == reference
    assert " ".join(text for kind, text in pieces if kind != "delete") == heard


def test_the_total_rate_is_not_the_mean_and_may_exceed_one():
    rates = error_rates("wer", np.array([1.0, 0.0]), np.array([1, 9]), "lower", "neither")
    assert (rates["wer"].value, rates["mean_wer"].value) == (0.1, 0.5)
    assert error_rates("wer", np.array([5.0]), np.array([2]), "lower", "neither")["wer"].value == 2.5


def test_words_heard_in_a_clip_that_has_none_are_errors():
    rates = error_rates("wer", np.array([3.0, 0.0, 1.0]), np.array([0, 0, 2]), "lower", "neither")
    assert (rates["wer"].value, rates["mean_wer"].value) == (2, 0.5)


def test_the_interval_covers_the_true_rate_when_errors_cluster_in_clips():
    draws, covered = np.random.default_rng(0), 0
    for _ in range(300):
        words = draws.integers(5, 30, 40)
        found = error_rates("wer", draws.binomial(words, draws.beta(1, 3, 40)).astype(float), words, "lower", "neither")
        covered += found["wer"].low <= 0.25 <= found["wer"].high
    assert 0.92 <= covered / 300 <= 0.99


def test_the_masking_threshold_of_a_tone():
    tone = 0.5 * torch.sin(2 * math.pi * 1000 * torch.arange(16_000, dtype=torch.float64) / 16_000)
    threshold, _ = masking_threshold(tone, 16_000)
    assert threshold.shape == (28, 1025)
    assert float(power(tone).max()) == pytest.approx(1 / 24)
    levels = 10 * threshold[5, [64, 96, 128, 160, 256, 512, 1024]].log10()
    assert levels.tolist() == pytest.approx([-4.89, 42.40, 89.40, 81.16, 63.54, 40.16, 17.56], abs=0.01)


def test_kenansville_removes_the_weak_tone_only_if_the_budget_allows():
    phases = 2 * math.pi * torch.arange(8, dtype=torch.float64) / 8
    clip = phases.cos() + 0.05 * (3 * phases).cos()
    torch.testing.assert_close(without_weakest(clip, 10**-2), phases.cos())
    torch.testing.assert_close(without_weakest(clip, 10**-3), clip)


@given(st.sampled_from([("linf", 0.005), ("rms", 0.0007), ("snr", 31.0)]), st.integers(0, 99))
def test_rounding_to_16_bits_keeps_each_clips_own_budget(threat, seed):
    (kind, eps), clips = threat, [torch.from_numpy(spoken("AB")), torch.from_numpy(spoken("CAB")) * 4]
    clean, packing = pack(clips)
    ball = Linf(clean, packing, eps, SIXTEEN_BITS)
    if kind != "linf":
        ball = RelativeL2(clean, packing, share(eps, kind), SIXTEEN_BITS, scales(clean, packing, kind))
    shown = ball.shown(ball.project(clean + torch.randn(clean.shape, generator=torch.Generator().manual_seed(seed))))
    assert ball.contains(shown).all()
    for clip, point in zip(clips, packing.unpack(shown), strict=True):
        change = (point - clip).double()
        assert torch.equal(change * 32768, (change * 32768).round())
        sizes = {"linf": change.abs().max(), "rms": change.square().mean().sqrt(), "snr": change.norm() / clip.norm()}
        assert 0.99 < sizes[kind] / (10 ** (-eps / 20) if kind == "snr" else eps) <= 1 + 1e-6


def test_multipath_adds_one_echo():
    played = Multipath(kind="multipath", delay=2).play(torch.tensor([[1.0, 2, 3, 4]]), 8000)
    assert played.tolist() == [[1, 2, 3.5, 5]]


def test_a_room_is_a_convolution_and_unseen_rooms_are_others():
    clip, room = spoken("AB C"), Room(kind="room", rooms=1)
    expected = np.convolve(clip, room_response(0, 0, 8000))[: len(clip)]
    np.testing.assert_allclose(room.play(torch.from_numpy(clip)[None], 8000)[0], expected, atol=1e-5)
    assert np.abs(room.unseen().play(torch.from_numpy(clip)[None], 8000)[0].numpy() - expected).max() > 0.01


@pytest.mark.parametrize(("rate", "bitrate"), [(8000, 16), (16_000, 32), (16_000, 128), (44_100, 64)])
def test_mp3_keeps_the_alignment(rate, bitrate):
    clip = spoken("AB C")
    played = Mp3(kind="mp3", bitrate=bitrate).play(torch.from_numpy(clip)[None], rate)[0].numpy()
    assert np.correlate(played, clip, "full").argmax() == len(clip) - 1
    assert 0 < np.linalg.norm(played - clip) < 0.5 * np.linalg.norm(clip)


@pytest.mark.parametrize(
    ("edits", "expected"), [([34, 2, np.nan], [34, 2, 17]), ([3, 2, np.nan], [3, 2, 5]), ([np.nan] * 3, [10, 4, 5])]
)
def test_a_clip_with_no_transcript_is_as_bad_as_the_worst_and_at_least_all_wrong(edits, expected):
    assert edits_at_worst(np.array(edits, float), np.array([10, 4, 5])).tolist() == expected
