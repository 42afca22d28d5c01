"""Self-checks on a few survivors. They use the user's own model, and note what they see in the ledger's signals."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from stressmark.attacks.climbing import climb
from stressmark.attacks.optimisers.rules import AnnealedSteps
from stressmark.attacks.queries.boundary import Boundary
from stressmark.attacks.queries.hopping import find_starts
from stressmark.attacks.queries.moves import NoiseMoves, moves_for
from stressmark.attacks.queries.walking import Walk
from stressmark.attacks.search import Search
from stressmark.attacks.threats.balls import Linf
from stressmark.core.seeds import stream
from stressmark.tasks.classification.goal import Goal
from stressmark.tasks.classification.objectives import cross_entropy

CHECKED_SHARE, LEAST_CHECKED = 0.01, 2
QUERIES, NOISE_DRAWS, BREADTH = 96, 16, 8
# A walk that goes on from another attack's point takes the small windows of a walk of this age.
RESUMED_AGE = 500
# Shares of the clean margin by which a search without gradients may come out ahead by luck.
LUCK, LUCK_IF_RANDOM = 0.05, 0.5
PAIRED_SAMPLES, FLIPS, SURE_RATIO, UNPAIRED_EFFORT = 16, 8, 3.5, 8
CONTROLLED, CONTROL_STEPS, CONTROL_QUERIES = 3, 20, 200


@dataclass(frozen=True)
class Rivalry:
    """The progress on a few samples of the attack, of Square and of noise.

    `aside` holds what the last two found, and `ends` where their walks ended.
    """

    attack: Tensor
    square: Tensor
    noise: Tensor
    aside: Search
    ends: dict[str, Tensor]


def gradients_mislead(search: Search, candidates: Tensor) -> bool:
    """Say whether searching without gradients gets further, on the nearest `candidates` or on a few at random."""
    ledger, count = search.ledger, checked_count(search)
    nearest = candidates[search.progress(ledger.lead)[candidates].argsort(descending=True)[:count]]
    samples = torch.cat([nearest, search.by_lot(candidates, count)]).unique()
    rivalry, own = compete(search, samples, resume=True), ledger.point[samples]
    ledger.adopt(rivalry.aside.ledger, search.threat)
    bar = (rivalry.attack + luck(search)).clamp(max=1)
    ahead = {"black_box_better": rivalry.square > bar, "noise_better": rivalry.noise > bar}
    if search.draws > 1 and any(some.any() for some in ahead.values()):
        # Where a margin is no larger than the noise, luck alone passes the bar. The same draws for both cancel that.
        reached = _paired_leads(search, samples, own, search.draws)
        leads = {name: _paired_leads(search, samples, end, search.draws) for name, end in rivalry.ends.items()}
        ahead["black_box_better"] &= leads["square"].maximum(leads["resumed"]) > reached
        ahead["noise_better"] &= leads["noise"] > reached
    ledger.signals.update(code for code, some in ahead.items() if some.any())
    return any(some.any() for some in ahead.values())


def unbounded_gradients_fail(search: Search) -> bool:
    control, samples = _unbounded(search)
    control.let("", lambda _: _climb_freely(control), samples)
    search.ledger.add_passes(control.ledger)
    search.ledger.signals["unbounded_gradients_failed"] += (
        failed := not (control.ledger.met[samples].any() or search.access.late)
    )
    return failed


def beats_chance(search: Search) -> bool:
    """Say whether a random model's survivors are clearly worse off at their best points than under other changes.

    One answer of such a model says little, so means over samples are compared, all on the same draws. The other changes
    are the attack's own with signs flipped at random, alike in all samples, which may have been lucky together.
    """
    if not len(samples := search.by_lot(search.standing(), PAIRED_SAMPLES)) or search.access.late:
        return True
    threat = search.threat.take(samples)
    change = search.ledger.point[samples] - threat.clean

    def mean_lead(signs: Tensor | int, draws: int) -> Tensor:
        return _paired_leads(search, samples, threat.project(threat.clean + change * signs), draws).mean()

    flips = torch.from_numpy(stream(search.seed, "chance").choice([-1, 1], (FLIPS, change.shape[1]))).to(change)
    # A generator of the model's own cannot be made to repeat, so its noise has to be averaged away.
    draws = search.draws * (1 if mean_lead(1, 1) == mean_lead(1, 1) else UNPAIRED_EFFORT)
    # Each set of signs comes with its opposite, so what is common to both cancels.
    found, *by_chance = (mean_lead(signs, draws) - mean_lead(-signs, draws) for signs in (1, *flips))
    # At best, aligning n values gains the root of n times what chance does.
    bar = min(SURE_RATIO, 0.3 * math.sqrt(change.count_nonzero(1).float().mean()))
    # Strictly, since scores that no change moves make both sides zero.
    return bool(found > bar * torch.stack(by_chance).square().mean().sqrt())


def check_something_breaks(search: Search) -> None:
    """With no limit on the change, some attack must change some answer. If none does, none can be trusted."""
    control, samples = _unbounded(search)
    boundary = Boundary(control, CONTROL_QUERIES)
    find_starts(boundary, samples, dict(zip(samples.tolist(), control.streams(samples, "control"), strict=True)))
    if boundary.distance.isinf().all():
        control.let(
            "", lambda _: Walk(control, moves_for(control.threat), "control").run(samples, CONTROL_QUERIES), samples
        )
        if search.access.knowledge == "gradients" and search.model.differentiable:
            control.let("", lambda _: _climb_freely(control), samples)
        search.ledger.signals["unbounded_attack_failed"] += not (
            control.ledger.met[samples].any() or search.access.late
        )
    search.ledger.add_passes(control.ledger)


def compete(search: Search, samples: Tensor, *, resume: bool) -> Rivalry:
    aside, ledger = search.aside(), search.ledger
    noise = Walk(aside, NoiseMoves, "check")
    fresh, resumed = (Walk(aside, moves_for(search.threat), "check") for _ in range(2))
    resumed.resume_from(samples, ledger.point[samples], ledger.lead[samples], RESUMED_AGE)
    walks = {"noise": (noise, NOISE_DRAWS), "square": (fresh, QUERIES)} | (
        {"resumed": (resumed, QUERIES)} if resume else {}
    )
    for name, (walk, queries) in walks.items():
        aside.name = f"{search.name} ({'noise' if name == 'noise' else 'square'})"
        walk.run(samples[~aside.ledger.met[samples]], queries, breadth=BREADTH)
        if search.draws > 1:
            # The best of many draws is mostly luck, so the walk's end is scored anew.
            shown = search.threat.take(samples).shown(walk.point[samples])
            walk.lead[samples] = search.goal.take(samples).lead(aside.ask(samples, shown))
    ledger.add_passes(aside.ledger)
    square = fresh.lead.maximum(resumed.lead) if resume else fresh.lead
    attack, square, by_noise = (search.progress(lead)[samples] for lead in (ledger.lead, square, noise.lead))
    return Rivalry(attack, square, by_noise, aside, {name: walk.point[samples] for name, (walk, _) in walks.items()})


def _paired_leads(search: Search, samples: Tensor, points: Tensor, draws: int) -> Tensor:
    shown = search.threat.take(samples).shown(points)
    return search.paired_leads(search.judged_model, samples, shown, draws).nan_to_num(0.0, 0.0, 0.0).mean(0)


def _unbounded(search: Search) -> tuple[Search, Tensor]:
    threat, domain = search.threat, replace(search.threat.domain, frozen=(), quantized=False)
    control = search.aside(
        Linf(threat.clean, threat.packing, domain.width, domain), Goal(search.clean_scores.argmax(1))
    )
    return control, search.by_lot(search.standing(), CONTROLLED)


def _climb_freely(control: Search) -> None:
    climb(control, control.standing(), cross_entropy, AnnealedSteps(CONTROL_STEPS, first=0.25))


def checked_count(search: Search) -> int:
    least = 1 if search.ledger.gains_above else LEAST_CHECKED
    return max(least, math.ceil(CHECKED_SHARE * len(search.standing())))


def luck(search: Search) -> float:
    return LUCK if search.draws == 1 else LUCK_IF_RANDOM
