"""Checks a detector's stored results against their own table, and against the model. Nothing is attacked."""

from collections.abc import Iterator

import numpy as np
import torch

from stressmark.attacks.threats.canvas import View
from stressmark.evaluations.detecting import Looking, unlike_detections
from stressmark.evaluations.evasion.detection.figures import figures_of
from stressmark.evaluations.evasion.detection.recording import sizes
from stressmark.evaluations.evasion.rejudging import altered_conditions, threat_in
from stressmark.evaluations.evasion.revisiting import Revisiting
from stressmark.evaluations.rechecking import unlike_figures
from stressmark.store.boxes import boxes_in
from stressmark.store.examples import Example, Values


class Redetecting(Revisiting[Looking]):
    noun = "image"

    def altered_figures(self) -> Iterator[str]:
        yield from unlike_figures(self.entry, self.samples, *figures_of(self.samples, self.entry.details))
        yield from altered_conditions(self.entry)

    def unchecked(self) -> str:
        return "The control was not made again."

    def _faults(self, at: int, example: Example, values: Values, asker: Looking, device: torch.device) -> Iterator[str]:
        samples = self.samples
        clean, image = (torch.tensor(one, device=device) for one in (example.clean, values))
        view = self._view(clean, at)
        if not view.admits(image):
            yield "its example is beyond the mask, the budget or the range"
        if not np.isnan(share := samples["patch_share"][at]) and not np.isclose(share, view.share):
            yield "its patch is not of the recorded size"
        for name, size in sizes(view, image).items():
            if not np.isclose(size, samples[name][at]):
                yield f"its example's {name} is not the recorded one"
        for what, shown, column in (("the clean image", clean, "clean"), ("its example", image, "adversarial")):
            (found,) = asker.at([shown], [example.index])
            if unlike_detections(boxes_in(samples[column][at]), found):
                yield f"the model's detections on {what} are not the recorded ones"

    def _view(self, clean: torch.Tensor, at: int) -> View:
        threat, facts, bits = threat_in(self.entry), self.entry.details["threat"], self.samples["mask"][at]
        marks = (
            np.ones(clean.numel()) if bits is None else np.unpackbits(np.frombuffer(bits, np.uint8))[: clean.numel()]
        )
        free = torch.tensor(marks, dtype=torch.bool, device=clean.device).view(clean.shape)
        if (region := threat.region) and not region.screen and not facts["physical"]:
            free &= region.on_channels(region.area(clean.shape, int(self.samples["index"][at])), clean.shape).to(free)
        metres = float(self.samples["allowed_metres"][at]) if facts["depth"] else None
        return View(clean, free, threat.norm, facts["eps"] or 0.0, threat.domain, metres)
