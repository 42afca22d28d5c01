"""What is tried where a model's own gradients are missing or mislead."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from stressmark.attacks.access import DEFAULT_QUERIES
from stressmark.attacks.checks import RESUMED_AGE
from stressmark.attacks.queries.hopping import hop_skip_jump
from stressmark.attacks.queries.moves import moves_for
from stressmark.attacks.queries.rays import search_rays
from stressmark.attacks.queries.walking import Walk
from stressmark.attacks.search import Search
from stressmark.attacks.transfer import carry_over
from stressmark.core.memory import raise_if_halving_helps
from stressmark.core.seeds import restoring_globals
from stressmark.models.inner_logits import Inside, look_inside
from stressmark.models.mending import bypassing, straight_through
from stressmark.models.prepared.engine import Engine
from stressmark.tasks.classification.objectives import Objective, cross_entropy

INSPECTED_SAMPLES, COMPARED_SAMPLES = 16, 4
PILOTS, PILOT_QUERIES = 8, 1000
SAME_DIRECTION = 0.99
FIRST_QUERIES = 64
# A walk's gains fall slowly, so the rounds to come are taken to bring this many times those of the last.
CAUTION = 3.0
LABEL_ATTACKS = {"linf": search_rays, "l2": hop_skip_jump}


def stand_ins(search: Search) -> Iterator[Search]:
    """Yield the search on each stand-in for the model that gives gradients unlike those tried before."""
    original = search.model.original
    score, samples = original.classifier.score, search.standing()[:COMPARED_SAMPLES]
    mended = {"straight_through": replace(original, stand_in=straight_through(score), differentiable=True)}
    mended["bypassed"] = replace(original, stand_in=bypassing(score), differentiable=True)
    if original.front:
        inner = mended["straight_through" if original.differentiable else "bypassed"]
        mended["defense_bypassed"] = replace(inner, front=original.front.bypassing())
    earlier = [_direction(search, original, samples)] if len(samples) else []
    for name, model in mended.items():
        if not len(search.standing()):
            return
        direction = _direction(search, model, samples)
        is_new = direction.any() and all((direction * other).sum() < SAME_DIRECTION for other in earlier)
        earlier.append(direction)
        if is_new:
            search.ledger.signals[name] += 1
            yield search.through(model)


def inside_of(search: Search) -> Inside:
    samples = torch.where(search.usable)[0][: min(INSPECTED_SAMPLES, search.batch_size)]
    threat = search.threat.take(samples)
    search.ledger.forward[samples] += 1
    try:
        return look_inside(search.model.original, threat.clean, threat.packing)
    except Exception as error:  # One of these samples may be one that the model fails on.
        raise_if_halving_helps(error)
        return Inside(False)


def attack_inside(search: Search, inner: Engine, attack: Callable[[Search], None]) -> bool:
    """Attack the logits from before the scores were altered. Say whether the judge accepted all that broke them."""
    other = search.on_surrogate(inner, transfer=False)
    samples, agreed = carry_over(search, other, attack)
    search.ledger.signals.update(other.ledger.signals + Counter(scores_altered=1))
    if agreed:
        search.ledger.searched[samples] |= other.ledger.tested[samples]
    return agreed


def search_blindly(search: Search) -> None:
    """Spend the query budget on each sample: on scores where they move and are not outdone, and else on labels."""
    samples, queries = search.standing(), search.access.search_queries
    if search.access.knowledge != "labels":
        walk, first = Walk(search, moves_for(search.threat), "square"), max(queries // 5, min(FIRST_QUERIES, queries))
        walk.run(samples, first, pace=2 * DEFAULT_QUERIES / queries)
        samples = search.standing()
        moving = samples[walk.moves_scores(samples)]
        search.ledger.searched[moving] = True
        if len(moving) and not labels_do_better(search, moving, first):
            walk.run(moving[~search.ledger.met[moving]], queries - first, pace=2 * DEFAULT_QUERIES / queries)
            samples = samples[~torch.isin(samples, moving)]
    search_labels(search, samples[~search.ledger.met[samples]], queries)


def labels_do_better(search: Search, samples: Tensor, queries: int = PILOT_QUERIES) -> bool:
    """Try a search on labels on a few survivors. Scores can be made to mislead, but the answers cannot."""
    if search.threat.name not in LABEL_ATTACKS or not len(samples) or search.draws > 1:
        return False
    pilots = search.by_lot(samples, PILOTS)
    LABEL_ATTACKS[search.threat.name](search, pilots, queries)
    search.ledger.signals["labels_better"] += (better := bool(search.ledger.met[pilots].any()))
    return better


def search_labels(search: Search, samples: Tensor, queries: int) -> None:
    if len(samples) and search.threat.name in LABEL_ATTACKS:
        search.ledger.signals["label_attack"] += 1
        LABEL_ATTACKS[search.threat.name](search, samples, queries)
    else:
        search.ledger.signals["unguided"] += len(samples)


def search_onwards(search: Search) -> None:
    """Walk on from each survivor's best point, in rounds that double for those within reach."""
    samples, ledger, walk = search.standing(), search.ledger, Walk(search, moves_for(search.threat), "square")
    walk.resume_from(samples, ledger.point[samples], ledger.lead[samples], RESUMED_AGE)
    ledger.searched[samples], queries = True, FIRST_QUERIES
    while len(samples) and 2 * queries <= DEFAULT_QUERIES:
        before = search.progress(walk.lead)
        walk.run(samples, queries, breadth=min(8, max(1, 64 // len(samples))))
        progress = search.progress(walk.lead).clamp(max=1)
        near = progress + CAUTION * (progress - before)[samples].max() >= 1
        samples, queries = samples[(near & ~ledger.met)[samples]], 2 * queries


def _direction(search: Search, model: Engine, samples: Tensor) -> Tensor:
    threat, objective = search.threat.take(samples), Objective(search.goal.take(samples), cross_entropy)
    search.ledger.share_passes(samples, len(samples), len(samples))
    try:
        with restoring_globals():  # Each model then meets the same noise.
            _, gradient = model.gradients(threat.clean, threat.packing, lambda s, at: objective.take(at).value(s))
    except Exception as error:  # It is a trial, on a model that is known to be odd.
        raise_if_halving_helps(error)
        return torch.zeros_like(threat.clean)
    gradient = gradient.nan_to_num(0.0, 0.0, 0.0).double()
    unit: Tensor = gradient / gradient.norm().clamp(min=1e-300)
    return unit
