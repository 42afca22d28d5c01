"""Runs the benchmarks that are named, or all of them. Keep the machine otherwise idle."""

import argparse
from importlib.metadata import version

import torch

from benchmarks import (
    against_autoattack,
    against_ensembles,
    against_minimal,
    against_pgd,
    against_published,
    against_reference,
    arithmetic,
    armory,
    corruptions,
    curves,
    detection,
    detection_scores,
    estimates,
    footprint,
    imperceptible,
    masking,
    poisoning,
    privacy,
    probes,
    scaling,
    speech,
    surviving,
    tracking,
    training,
    video,
)

BENCHMARKS = {
    "help": footprint.help_time,
    "step": against_pgd.one_step,
    "flops": arithmetic.flop_rate,
    "outside": arithmetic.outside_passes,
    "pgd": against_pgd.whole_evaluation,
    "auto": against_autoattack.public_checkpoints,
    "rugged": against_autoattack.rugged_checkpoint,
    "own": against_autoattack.own_models,
    "ensembles": against_ensembles.fast_ensembles,
    "masking": masking.hidden_gradients,
    "curve": curves.eight_budgets,
    "minimal": against_minimal.smallest_examples,
    "published": against_published.published_attacks,
    "square": against_reference.square,
    "protocol": against_reference.protocol,
    "generation": corruptions.generation,
    "levels": corruptions.grey_levels,
    "errors": corruptions.errors,
    "overhead": corruptions.overhead,
    "training": training.against_plain_loop,
    "membership": privacy.rmia_against_shadow_models,
    "null": privacy.null_test,
    "records": privacy.a_million_records,
    "backdoors": poisoning.dirty_label,
    "clean-label": poisoning.clean_label,
    "clean-label-art": poisoning.clean_label_by_art,
    "matching": poisoning.matching,
    "speech": speech.short_attacks,
    "phrase": speech.phrase,
    "quietest": speech.quietest,
    "imperceptible": imperceptible.digits,
    "imperceptible-wav2vec2": imperceptible.shortened,
    "detr": detection.detr,
    "detr-patches": detection.detr_patches,
    "patches": detection.small_patches,
    "detector-race": detection.race,
    "baddet": detection.baddet,
    "hota": tracking.detr_with_bytetrack,
    "texture": tracking.texture,
    "long-video": tracking.ten_times_the_frames,
    "scores": detection_scores.scores,
    "coverage": detection_scores.coverage,
    "video": video.against_art,
    "armory": armory.whole_configs,
    "probes": probes.unheard,
    "memory": footprint.memory,
    "report": footprint.large_report,
    "estimates": estimates.against_real_runs,
    "kills": surviving.kills,
    "places": surviving.places,
    "again": scaling.again,
    "workers": scaling.two_workers,
    "nodes": scaling.two_ray_nodes,
    "tenfold": scaling.ten_times_the_samples,
    "units": scaling.unit_costs,
}
PACKAGES = (
    "stressmark",
    "torch",
    "pyautoattack",
    "torchattacks",
    "foolbox",
    "adv-lib",
    "asr-attacks",
    "adversarial-robustness-toolbox",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    parser.add_argument("--threads", type=int, default=torch.get_num_threads(), help="for every tool")
    given = parser.parse_args()
    if unknown := set(given.names) - BENCHMARKS.keys():
        parser.error(f"there is no benchmark {unknown.pop()}. Choose from: {', '.join(BENCHMARKS)}")
    torch.set_num_threads(given.threads)
    print(f"{given.threads} CPU threads.", ", ".join(f"{package} {version(package)}" for package in PACKAGES))
    for name in given.names or BENCHMARKS:
        BENCHMARKS[name]()


if __name__ == "__main__":
    main()
