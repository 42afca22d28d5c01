"""A user's folder with a model file, weights, data and a plan."""

import numpy as np
import torch
from safetensors.torch import save_file

from tests.exact import LABELS, POINTS

MODEL = """from torch import nn


def build():
    return nn.Linear(2, 2, bias=False)
"""
PLAN = """model: {source: net.py:build, weights: net.safetensors}
data: {source: points.npz}
evaluations:
  - {kind: evasion, name: small, eps: 0.07}
  - {kind: evasion, name: round, norm: l2, eps: 0.2}
"""
FLAGS = ["--model", "net.py:build", "--weights", "net.safetensors", "--data", "points.npz"]


def write_project(folder):
    (folder / "net.py").write_text(MODEL)
    (folder / "plan.yaml").write_text(PLAN)
    save_file({"weight": torch.eye(2)}, folder / "net.safetensors")
    np.savez(folder / "points.npz", x=POINTS, y=LABELS)
    return folder
