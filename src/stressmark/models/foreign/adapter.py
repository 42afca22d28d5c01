"""What the adapters of other frameworks have in common."""

from torch import Tensor, nn

from stressmark.core.results import Finding


class Adapter(nn.Module):
    """Another framework's model, which takes inputs in the inner form.

    It has no parameters of its own, unless it is opened for training. It picks the output that `output_key` names.
    """

    weight_count: int

    def settle(self, batch: Tensor) -> list[Finding]:
        """Check the model against a few real, preprocessed samples, and say what a reader should know."""
        raise NotImplementedError

    def fingerprint(self) -> tuple[str, bool]:
        """Return a digest that is the same in every process, and whether it covers the whole model."""
        raise NotImplementedError
