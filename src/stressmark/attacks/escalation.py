"""What is tried where a model's own gradients are missing or mislead."""

from collections.abc import Iterator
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
from stressmark.models.mending import bypassing, straight_through
from stressmark.models.prepared.engine import Engine
from stressmark.tasks.classification.objectives import Objective, cross_entropy

COMPARED_SAMPLES = 4
SAME_DIRECTION = 0.99
FIRST_QUERIES = 64
# A walk's gains fall slowly, so the rounds to come are taken to bring this many times those of the last.
CAUTION = 3.0
LABEL_ATTACKS = {"linf": search_rays, "l2": hop_skip_jump}


def stand_ins(search: Search) -> Iterator[Search]:
    """Yield the search on each stand-in for the model that gives gradients unlike those tried before."""
    original = search.model.original
    score, known = original.classifier.score, [original]
    mended = {"straight_through": replace(original, stand_in=straight_through(score), differentiable=True)}
    mended["bypassed"] = replace(original, stand_in=bypassing(score), differentiable=True)
    if original.front:
        inner = mended["straight_through" if original.differentiable else "bypassed"]
        mended["defense_bypassed"] = replace(inner, front=original.front.bypassing())
    for name, model in mended.items():
        if not len(samples := search.standing()[:COMPARED_SAMPLES]):
            return
        known.append(model)
        *earlier, direction = (_direction(search, one, samples) for one in known)
        if direction.any() and all((direction * other).sum() < SAME_DIRECTION for other in earlier):
            search.ledger.signals[name] += 1
            yield search.through(model)


def search_blindly(search: Search) -> None:
    """Spend the whole query budget on each sample: on scores where they move, and else on labels."""
    samples, queries = search.standing(), search.access.queries or DEFAULT_QUERIES
    if search.access.knowledge != "labels":
        walk = Walk(search, moves_for(search.threat), "square")
        walk.run(samples, min(FIRST_QUERIES, queries))
        samples = search.standing()
        moving = walk.moves_scores(samples)
        walk.run(samples[moving], queries - FIRST_QUERIES, pace=2 * DEFAULT_QUERIES / queries)
        search.ledger.searched[samples[moving]] = True
        samples = samples[~moving]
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
        with torch.random.fork_rng(devices=[]):  # Each model then meets the same noise.
            _, gradient = model.gradients(threat.clean, threat.packing, lambda s, at: objective.take(at).value(s))
    except Exception:  # It is a trial, on a model that is known to be odd.
        return torch.zeros_like(threat.clean)
    gradient = gradient.nan_to_num(0.0, 0.0, 0.0).double()
    unit: Tensor = gradient / gradient.norm().clamp(min=1e-300)
    return unit
