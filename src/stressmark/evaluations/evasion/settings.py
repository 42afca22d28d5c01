"""The settings of an evasion evaluation."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, SerializeAsAny, field_validator, model_validator

from stressmark.attacks.base import Attack
from stressmark.attacks.choosing import as_list, choose_attack
from stressmark.core.references import is_reference
from stressmark.core.settings import Count, Number, fault_at
from stressmark.evaluations.base import EvaluationSettings

ChosenAttack = Annotated[SerializeAsAny[Attack], BeforeValidator(choose_attack)]
SHARED_WITH_ATTACKS = ("steps", "step_size", "restarts")


def _norm_name(given: object) -> str:
    name = str(given).strip().lower().replace("∞", "inf").replace("_", "").replace("-", "")
    name = name if name.startswith("l") else f"l{name}"
    if name in ("l1", "l0"):
        raise ValueError(f"this version has no {name} attacks. Use linf or l2")
    return name


class EvasionSettings(EvaluationSettings, frozen=True):
    """Look for inputs within `eps` of each sample that the model gets wrong."""

    kind: str = "evasion"
    norm: Annotated[Literal["linf", "l2"], BeforeValidator(_norm_name)] = Field(
        "linf", description="How the size of a change is measured."
    )
    eps: Annotated[Number, Field(ge=0)] = Field(description="The budget, in the input's own units, such as 8/255.")
    attack: Annotated[tuple[ChosenAttack, ...], BeforeValidator(as_list)] = Field(
        "auto", validate_default=True, min_length=1, description="One attack, or several that run in turn."
    )
    steps: Count | None = Field(None, description="Gradient steps, for each attack that does not set its own.")
    step_size: Annotated[Number, Field(gt=0)] | None = Field(None, description="Likewise, the step length.")
    restarts: Count | None = Field(None, description="Likewise, the number of runs.")
    target: int | str | None = Field(None, description="The class to reach, by number or name; else any wrong one.")

    @field_validator("target", mode="before")
    @classmethod
    def _check_target(cls, target: object) -> object:
        if isinstance(target, bool | float | list | dict):
            raise ValueError("give one class, by its number or its name")
        return target

    @model_validator(mode="after")
    def _check_shared_settings(self) -> Self:
        for name in SHARED_WITH_ATTACKS:
            if getattr(self, name) is not None and not any(name in type(one).model_fields for one in self.attack):
                kinds = " or ".join(one.kind for one in self.attack)
                raise fault_at(name, f"{kinds} has no {name} to set. Leave it out, or choose an attack such as pgd.")
        return self

    @property
    def title(self) -> str:
        return self.name or self.norm

    def attacks(self) -> list[Attack]:
        """Return the attacks, with the shared settings filled in."""
        shared = {name: value for name in SHARED_WITH_ATTACKS if (value := getattr(self, name)) is not None}
        attacks = []
        for one in self.attack:
            unset = type(one).model_fields.keys() - one.model_fields_set
            attacks.append(one.model_copy(update={name: shared[name] for name in shared.keys() & unset}))
        return attacks

    def references(self) -> list[str]:
        return [*super().references(), *(one.kind for one in self.attack if is_reference(one.kind))]

    def method(self) -> dict[str, Any]:
        attacks = [one.model_dump(mode="json", fallback=repr) for one in self.attacks()]
        return {"norm": self.norm, "eps": self.eps, "attack": attacks, "target": self.target}
