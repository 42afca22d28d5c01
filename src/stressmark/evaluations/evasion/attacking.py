"""The units that attack a block of samples, and that fit a universal perturbation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import torch

from stressmark.attacks.draws import cautious_scores
from stressmark.attacks.search import PreparedModelDiffersError, Search
from stressmark.attacks.threats.loudness import scales
from stressmark.attacks.universal import Universal
from stressmark.core.probes import get_hub
from stressmark.core.results import Cost
from stressmark.evaluations.blocks import Inputs
from stressmark.evaluations.clean import Defended, read_clean
from stressmark.evaluations.evasion.arms import Arm, Threat
from stressmark.evaluations.evasion.recording import Recorder
from stressmark.evaluations.evasion.sweep import Sweep
from stressmark.evaluations.subject import Subject
from stressmark.models.prepared.engine import Engine
from stressmark.store.units import UnitOutput
from stressmark.tasks.classification.goal import Goal


@dataclass(frozen=True)
class _OnBlock:
    arm: Arm
    threat: Threat
    seed: int

    def engine(self, subject: Subject) -> Engine:
        get_hub().set_context(stage="attack")
        return subject.prepared() if any(attack.built_in for attack in self.arm.attacks) else subject.original

    def begin(
        self, subject: Subject, inputs: Inputs, clean: UnitOutput, engine: Engine
    ) -> tuple[Search, Engine | None]:
        """Return a blank search, and the surrogate if there is one. `engine` runs the model that the attacker has."""
        arm, attacked = self.arm, self.arm.attacked(subject)
        is_transfer = arm.access.knowledge == "transfer"
        model = arm.model.around(subject.original if is_transfer else engine, subject)
        scores, errors = read_clean(clean, subject.device)
        # Without labels, the goal is to change the model's own answer.
        labels = scores.argmax(1) if inputs.labels is None else torch.tensor(inputs.labels, device=subject.device)
        # A video that cannot be read stands as one small frame, which a patch may not fit.
        threat = replace(self.threat, region=None) if len(inputs.faults) == len(inputs.rows) else self.threat
        ball, goal = (
            threat.ball(*inputs.packed(subject.device), None, inputs.rows),
            Goal(labels, labels.new_tensor(inputs.targets) if inputs.targets else self.threat.target),
        )
        rows = torch.where(~scores.isnan().any(1))[0]
        if model.draws > 1 and len(rows):
            scores[rows] = cautious_scores(model, ball.clean[rows], ball.packing.take(rows), goal.take(rows).lead)
        access = replace(arm.access, deadline=subject.deadline)
        search = Search(model, ball, goal, scores, ids=inputs.rows, seed=self.seed, lanes=subject.lanes, access=access)
        search.ledger.errors = errors
        return search, Defended.of(attacked, (), arm.model.draws).around(
            engine, attacked
        ) if is_transfer or arm.also_transferred else None


@dataclass(frozen=True)
class FitUniversal(_OnBlock):
    """Its table has a row for each budget, and its notes have that budget's signals."""

    def run(self, subject: Subject, inputs: Inputs, needed: Sequence[UnitOutput]) -> UnitOutput:
        attack, changes = next(one for one in self.arm.attacks if isinstance(one, Universal)), []
        signals, forward, backward = [], 0, 0
        with subject.beside(self.arm.surrogate) as attacked:
            blank, surrogate = self.begin(subject, inputs, needed[0], self.engine(attacked))
            for eps in self.threat.budgets:
                search = blank.afresh(blank.threat.resized(eps), blank.access, "first")
                search = (
                    search.on_surrogate(surrogate) if surrogate and search.access.knowledge == "transfer" else search
                )
                changes.append(attack.fit(search).cpu().numpy())
                ledger = search.ledger
                forward, backward = forward + int(ledger.forward.sum()), backward + int(ledger.backward.sum())
                ledger.signals.update(fitted=int(ledger.probed.sum()), fitted_blindly=int(ledger.blind.sum()))
                signals.append(dict(ledger.signals))
        notes = {"partial": (late := blank.access.late), "signals": signals}
        return UnitOutput(
            pa.table({"change": changes}), notes, Cost(forward=forward, backward=backward), whole=not late
        )


@dataclass(frozen=True)
class AttackBlock(_OnBlock):
    keep: int | None
    most_saved: int | None
    keep_scores: bool = False

    def run(self, subject: Subject, inputs: Inputs, needed: Sequence[UnitOutput]) -> UnitOutput:
        if relative := self.threat.relative:
            scale = float(scales(*inputs.packed(subject.device), relative))
            output = replace(self, threat=self.threat.absolute(scale)).run(subject, inputs, needed)
            smallest = pa.array(output.table["smallest"].to_numpy() / scale)
            place = output.table.column_names.index("smallest")
            return replace(output, table=output.table.set_column(place, "smallest", smallest))
        with subject.beside(self.arm.surrogate) as attacked:
            engine = self.engine(attacked)
            sweep = self._sweep(subject, inputs, needed, engine)
            try:
                sweep.run()
            except PreparedModelDiffersError:
                wasted, engine = sweep.ledgers, attacked.unprepared("it disagreed with the model during the attack")
                sweep = self._sweep(subject, inputs, needed, engine)
                sweep.run()
                for ledger in wasted.values():
                    sweep.ledgers[self.threat.entries[0]].add_passes(ledger)
        output = Recorder(sweep, inputs, self.most_saved, self.keep_scores).output(self.keep)
        return replace(output, notes=output.notes | {"preparation": engine.described()})

    def _sweep(self, subject: Subject, inputs: Inputs, needed: Sequence[UnitOutput], engine: Engine) -> Sweep:
        changes = (change.values.to_numpy() for output in needed[1:] for change in output.table["change"])
        fitted = dict(
            zip(self.threat.budgets, (torch.tensor(one, device=subject.device) for one in changes), strict=False)
        )
        # Ledgers are as large as examples, so they stay only where those do. One step is as soon taken again.
        lasting = self.keep is None and any(attack.kind != "fgsm" for attack in self.arm.attacks)
        begun = self.begin(subject, inputs, needed[0], engine)
        return Sweep(self.arm, self.threat, *begun, fitted, engine.preparation.program is not None, lasting)
