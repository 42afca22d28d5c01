"""One of Armory's configs, with the flags that it is run with."""

import ast
import copy
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, Literal, TypeVar

from stressmark.compat.armory.blocks import Block, Names, Remarks
from stressmark.compat.armory.flags import Flags
from stressmark.compat.armory.locating import DATA_MODULES, Folders
from stressmark.core.errors import suggest
from stressmark.core.references import is_reference
from stressmark.data.armory.sets import SETS
from stressmark.runner.validation import Location

Task = Literal["classification", "speech", "detection", "tracking", "poisoning"]
Part = TypeVar("Part")

BLOCKS = ("_description", "adhoc", "attack", "dataset", "defense", "metric", "model", "scenario", "sysconfig")


@dataclass(frozen=True)
class Kind:
    """What a scenario does. `variety` tells apart those of one task."""

    task: Task
    variety: str = ""


SCENARIOS = {
    f"armory.scenarios.{name}": Kind(*kind)  # type: ignore[arg-type]
    for name, kind in {
        "image_classification:ImageClassificationTask": ("classification", "images"),
        "multimodal_so2sat_scenario:So2SatClassification": ("classification", "so2sat"),
        "video_ucf101_scenario:Ucf101": ("classification", "video"),
        "audio_classification:AudioClassificationTask": ("classification", "audio"),
        "audio_asr:AutomaticSpeechRecognition": ("speech", "audio"),
        "object_detection:ObjectDetectionTask": ("detection", "images"),
        "dapricot_scenario:ObjectDetectionTask": ("detection", "dapricot"),
        "carla_object_detection:CarlaObjectDetectionTask": ("detection", "carla"),
        "carla_video_tracking:CarlaVideoTracking": ("tracking", "single"),
        "carla_mot:CarlaMOT": ("tracking", "many"),
        "poison:Poison": ("poisoning", "dlbd"),
        "poisoning_clbd:Poison_CLBD": ("poisoning", "clbd"),
        "poisoning_witches_brew:WitchesBrewScenario": ("poisoning", "witches-brew"),
        "poisoning_sleeper_agent:SleeperAgentScenario": ("poisoning", "sleeper-agent"),
        "poisoning_obj_det:ObjectDetectionPoisoningScenario": ("poisoning", "baddet"),
    }.items()
}
_OF_SETS = {
    "audio": Kind("classification", "audio"),
    "video": Kind("classification", "video"),
    "speech": Kind("speech", "audio"),
    "detection": Kind("detection", "images"),
    "tracking": Kind("tracking", "single"),
    "multi_tracking": Kind("tracking", "many"),
}


def is_config(document: Mapping[str, Any]) -> bool:
    own = document.keys() & {"_description", "adhoc", "metric", "scenario", "sysconfig"}
    return "evaluations" not in document and bool(own) and len(document.keys() & {*BLOCKS}) >= 3


class Config:
    """`values` is the config as Armory would store it. With `checking`, what is absent is a note and no error."""

    def __init__(
        self,
        document: Mapping[str, Any],
        flags: Flags,
        place: Callable[[Location], str],
        folder: Path | None = None,
        *,
        checking: bool = False,
    ) -> None:
        self.values, self.checking, self.remarks = copy.deepcopy(dict(document)), checking, Remarks(place)
        self.root = root = Block(dict(document), (), self.remarks)
        self.scenario, self.model, self.dataset = (
            root.block(key, required=True) for key in ("scenario", "model", "dataset")
        )
        self.sysconfig = root.block("sysconfig")
        self.attack, self.defense, self.metric, self.adhoc, self.user_init = (
            root.block(key, nullable=True) for key in ("attack", "defense", "metric", "adhoc", "user_init")
        )
        self.description: str = root.take("_description", str, "")
        self.flags, self.folders = flags.over(self.sysconfig), Folders.find(flags.data_dir, flags.weights_dir)
        self.values["sysconfig"] = self.sysconfig.values | self.flags.recorded()
        self.beside = [Path.cwd(), *([folder] if folder else [])]
        self._code_folders = [*self.beside[1:], *self._repositories()]
        self.missing: list[tuple[Block, str, str]] = []
        known = self.part(self.scenario, SCENARIOS, "scenario")
        # The class of a scenario that is the user's own.
        self.own_scenario = None if known else self.code(self.scenario)
        self.kind = known or self._kind_by_data()

    def part(self, block: Block, known: Mapping[str, Part], what: str) -> Part | None:
        """Return what `known` has for the block's `module:name`, or None if that is the user's own code."""
        module, name = block.need("module", str).strip(), block.need("name", str).strip()
        if not is_reference(f"{module}:{name}"):
            raise block.fault("module", f'"{module}" and "{name}" name no code. Give a dotted module and a name in it.')
        pairs = [key.split(":") for key in known]
        for (package, own), part in zip(pairs, known.values(), strict=True):
            # ART offers each class in its own module, and in the packages above that.
            if own == name and (package == module or (module.startswith(package) and package.startswith("art."))):
                return part
        library = module.partition(".")[0]
        names = [own for package, own in pairs if package.startswith(f"{library}.")]
        is_slip = library == "art" and suggest(name, names).endswith("?") and self._lacking(module, name)
        if library != "armory" and not (is_slip and _module_file(module, sys.path)):
            return None
        if library == "armory" and module not in (modules := [package for package, _ in pairs]):
            raise block.fault("module", f'no {what} is known in "{module}". {suggest(module, modules)}')
        names = [own for package, own in pairs if package == module] or names
        raise block.fault("name", f'{module} has no {what} "{name}". {suggest(name, names)}')

    def code(self, block: Block, kwargs: Block | None = None, *aside: str) -> str:
        """Return the reference to the user's code that a block names. None of it is run.

        `kwargs`, less the keys that are set `aside`, must be among its parameters, where its source shows them.
        """
        module, name = block.need("module", str).strip(), block.need("name", str).strip()
        if kwargs is not None:
            self.check_arguments(module, name, kwargs, *aside)
        return self.reference(block, module, name)

    def check_arguments(self, module: str, name: str, kwargs: Block, *aside: str) -> None:
        # A scenario of the user's own may call it otherwise.
        if self.own_scenario or (file := self.source_of(module)) is None or (known := _parameters(file, name)) is None:
            return
        for key in (key for key in kwargs.values if key not in (*known, *aside)):
            hint = suggest(key, [*known, *aside]) if known else "Leave it out."
            raise kwargs.fault(key, f'{module}.{name} has no parameter "{key}". {hint}')

    def reference(self, block: Block, module: str, name: str, keys: tuple[str, str] = ("module", "name")) -> str:
        if fault := self._lacking(module, name):
            self.lacks(block, keys[fault[0]], fault[1])
        if module in sys.modules or _module_file(module, [Path.cwd(), *sys.path]):
            return f"{module}:{name}"
        return f"{_module_file(module, self._code_folders) or module}:{name}"

    def source_of(self, module: str) -> Path | None:
        return _module_file(module, [Path.cwd(), *sys.path, *self._code_folders])

    def lacks(self, block: Block, key: str, message: str) -> None:
        """Something is not on this machine. A run is refused for it once the config itself has no fault."""
        self.missing.append((block, key, message))

    def finish(self) -> None:
        self.root.finish()
        for block, key, message in self.missing:
            if not self.checking:
                raise block.fault(key, message)
            block.note(key, message, "absent")

    def steps(self, count: int) -> int:
        return 1 if self.flags.check else count

    def _lacking(self, module: str, name: str) -> tuple[int, str] | None:
        """Say what is wrong with the module (0) or the name (1), as far as its source shows."""
        if module in sys.modules:
            names = dir(sys.modules[module])
        elif (file := self.source_of(module)) is None:
            if any(finder.find_spec(module, None) for finder in sys.meta_path if "." not in module):
                return None
            near = suggest(module, (one.stem for folder in self.beside for one in folder.glob("*.py")))
            return 0, f'there is no module "{module}". ' + (
                near if near.endswith("?") else "Install it, or put it in the working folder or beside the config."
            )
        else:
            names = _defined_in(file)
        if name and names and name.partition(".")[0] not in names:
            return 1, f'{module} has no "{name}". {suggest(name, (one for one in names if one[0] != "_"))}'
        return None

    def _repositories(self) -> list[Path]:
        home = Path.home() / ".armory" / "git"
        named = [self.sysconfig.take(key, Names, []) for key in ("local_repo_path", "external_github_repo_pythonpath")]
        paths = [Path(one).expanduser() for some in named for one in ([some] if isinstance(some, str) else some) if one]
        folders = [top / path for path in paths for top in (*self.beside, home) if (top / path).is_dir()]
        for key in ("local_repo_path", "external_github_repo_pythonpath"):
            if self.sysconfig.values.get(key):
                self.sysconfig.note(key, "Modules that the config names are looked for here, if the folder exists.")
        return folders

    def _kind_by_data(self) -> Kind:
        known = (
            SETS.get(self.dataset.values.get("name", "")) if self.dataset.values.get("module") in DATA_MODULES else None
        )
        if "train_epochs" in self.adhoc and "poison_dataset" in self.adhoc.values:
            detects = (known and known.task == "detection") or self.attack.values.get("name") == "poison_loader_obj_det"
            return Kind("poisoning", "baddet" if detects else "dlbd")
        if known and known.form in ("dapricot", "carla"):
            return Kind("detection", known.form)
        if known and known.form == "so2sat" and "attack_modality" in (self.scenario.values.get("kwargs") or {}):
            return Kind("classification", "so2sat")
        return _OF_SETS.get(known.task if known else "", Kind("classification", "images"))


def _module_file(module: str, folders: Iterable[str | Path]) -> Path | None:
    """Find a module's source as an import would, without running its packages."""
    places, origin = [str(folder) for folder in folders], None
    for part in module.split("."):
        if (spec := PathFinder.find_spec(part, places)) is None:
            return None
        origin = spec.origin
        places = [str(Path(place, part)) for place in places] if spec.submodule_search_locations is not None else []
    return Path(origin) if origin else None


def _parameters(file: Path, name: str) -> list[str] | None:
    """Return the keywords of a function or of a class's constructor, or None unless the source makes them certain."""
    with suppress(OSError, SyntaxError, ValueError):
        nodes = ast.parse(file.read_bytes()).body if _defined_in(file).count(name) == 1 else []
        node = next((one for one in nodes if getattr(one, "name", None) == name), None)
        if is_class := isinstance(node, ast.ClassDef) and not node.decorator_list:
            node = next((one for one in node.body if getattr(one, "name", None) == "__init__"), None)
        if isinstance(node, ast.FunctionDef) and not node.decorator_list and not node.args.kwarg:
            return [one.arg for one in (*node.args.args[is_class:], *node.args.kwonlyargs)]
    return None


def _defined_in(file: Path) -> list[str]:
    """Return the names that a source binds, or none if it may bind any."""
    names: list[str] = []
    with suppress(OSError, SyntaxError, ValueError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                names.append(node.name)
            elif isinstance(node, ast.alias):
                names.append(node.asname or node.name)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                names.append(node.id)
    return [] if {"*", "__getattr__"} & {*names} else names
