"""The settings of cuDNN under which a model in eval mode has exact scores, and a gradient."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import nn


def exact_cudnn(module: nn.Module, device: torch.device) -> AbstractContextManager[object]:
    if device.type != "cuda":
        return nullcontext()
    cudnn = torch.backends.cudnn
    # It has no backward pass for a recurrent layer in eval mode, and TF32 rounds by more than the judge allows.
    is_usable = cudnn.enabled and not any(isinstance(part, nn.RNNBase) for part in module.modules())
    return cudnn.flags(is_usable, benchmark=cudnn.benchmark, deterministic=cudnn.deterministic, allow_tf32=False)
