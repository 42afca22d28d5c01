"""A small task on which models of other frameworks are trained."""

import numpy as np

import stressmark


def bright_and_dark(seed, count=96):
    labels = np.arange(count) % 2
    images = np.random.default_rng(seed).uniform(0, 0.5, (count, 6, 6, 3)) + 0.3 * labels[:, None, None, None]
    return images.astype(np.float32), labels


def trained_in(out, model, **settings):
    given = {"batch_size": 16, "learning_rate": 0.01, "schedule": "constant", "validation": 0, "quiet": True}
    plan = {"model": model, "data": bright_and_dark(1), "evaluations": [{"kind": "evasion", "eps": 0}]}
    return stressmark.train(plan, train=bright_and_dark(0), out=out, **given | settings)
