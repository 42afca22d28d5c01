"""Armory's scenario classes: subclass one and name it in a config, or step through one by hand."""

from stressmark.compat.armory.scenarios.base import Scenario
from stressmark.compat.armory.scenarios.loading import get
from stressmark.compat.armory.scenarios.poison import Poison
from stressmark.compat.armory.scenarios.poisoners import DatasetPoisoner

__all__ = ["DatasetPoisoner", "Poison", "Scenario", "get"]
