"""PePR's Foolbox and ART evasion types, each as an evaluation for every target model."""

import math
from typing import Any

from stressmark.compat.pepr.catalogue import ART, FOOLBOX
from stressmark.compat.pepr.entry import Entry, Value
from stressmark.compat.pepr.functions import load
from stressmark.compat.pepr.inputs import Block, Inputs
from stressmark.compat.pepr.native import native_attack
from stressmark.core.results import warning
from stressmark.core.settings import parse_number
from stressmark.data.rows import Array

NORMS = {math.inf: "linf", 2.0: "l2", 1.0: "l1", 0.0: "l0"}
OBJECTS = ("init_attack", "attacks")
# Today's names for what PePR's versions of the libraries had.
RENAMED = {"source_step_convergence": "source_step_convergance", "FeatureAdversaries": "FeatureAdversariesPyTorch"}
GONE = ("max_halving", "max_doubling", "estimator_orig", "layer", "tensorboard", "gen_reset_patch")
ART_BUDGETS = {"VirtualAdversarialMethod": 0.1, "UniversalPerturbation": 10.0, "TargetedUniversalPerturbation": 10.0}
PATCH_KEYS = {"gen_mask": "mask", "apply_scale": "scale", "apply_patch_external": "patch_external"}


def foolbox(name: str, entry: Entry, inputs: Inputs) -> list[Block]:
    known, called = FOOLBOX[name], entry.run_args()
    keys = [key for key in known.keys if entry.has(key) and key not in ("distance", "channel_axis")]
    args = {RENAMED.get(key, key): entry.argument(key, is_object=key in OBJECTS) for key in keys}
    entry.take("channel_axis", None)
    if name == "FB_VirtualAdversarialAttack":
        entry.take("steps")
    norm = _distance(entry) if "distance" in known.keys and entry.has("distance") else known.norm
    bridge = {"kind": f"foolbox:{name[3:]}", "args": args, "call_args": called, "unbounded": known.smallest}
    attack, budgets = (None if called else native_attack(name, norm, args)) or bridge, _epsilons(entry, known.smallest)
    evaluations = []
    for rows in inputs.rows_per_target("attack_indices_per_target"):
        if name == "FB_BinarizationRefinementAttack":
            attack = bridge | {"starting_points": entry.array("starting_points"), "starting_rows": rows}
        evaluations.append(_evaluation(entry, inputs, rows, norm, budgets, attack))
    return evaluations


def art(name: str, entry: Entry, inputs: Inputs) -> list[Block]:
    known, kind, called = ART[name], name[4:], entry.run_args()
    objects = (*OBJECTS, *(["attacker"] if kind == "FrameSaliencyAttack" else []))
    # What ART once took in the call, it now takes in the constructor.
    for key in (key for key in (*known.keys, "eps") if key in called):
        entry.values[key] = Value("", called.pop(key), entry.values["run_args"].location)
    args = {key: entry.argument(key, is_object=key in objects) for key in known.keys if entry.has(key)}
    norm = art_norm(entry, known.norm) if "norm" in known.keys else known.norm
    args.pop("norm", None)
    eps = _art_budget(kind, entry, inputs, args, norm)
    entry.taken.update(("batch_size", "use_labels"))
    if kind == "AdversarialPatch":
        called = {**called.pop("kwargs_gen", {}), **called.pop("kwargs_apply", {}), **called}
        entry.take("apply_scale")
        called |= {new: entry.argument(key, is_array=True) for key, new in PATCH_KEYS.items() if entry.has(key)}
    if kind == "FrameSaliencyAttack":
        entry.take("attacker")
        # Stressmark's images have their channels first.
        args["frame_index"] = args.get("frame_index", 1) % 3 + 1
    if args.get("targeted") or kind.startswith("Targeted"):
        message = "PePR would aim at the data set's labels. Here those are the true classes, so the attack aims away."
        entry.findings.append(warning("labels_are_true", message))
    attack = None if called else native_attack(name, norm, args)
    if attack is None:
        args |= {"eps_step": 0.1} if "eps_step" in known.keys and "eps_step" not in args else {}
        unbounded = known.smallest or eps is None
        attack = {"kind": f"art:{RENAMED.get(kind, kind)}", "args": args, "call_args": called, "unbounded": unbounded}
    everyone = inputs.rows_per_target("attack_indices_per_target")
    return [_evaluation(entry, inputs, rows, norm, eps, attack) for rows in everyone]


def art_norm(entry: Entry, default: str) -> str:
    given = str(entry.take("norm", default)).lower().removeprefix("np.").removeprefix("l")
    with entry.at("norm"):
        if given.removesuffix(".0").removesuffix(".") not in ("inf", "2", "1"):
            raise ValueError('choose "inf", 2 or 1')
        return NORMS[float(given)]


def _evaluation(entry: Entry, inputs: Inputs, rows: Block, norm: str, eps: Any, attack: Block) -> Block:
    entry.ignore(
        [key for key in GONE if entry.has(key) and key not in entry.taken], "today's attack has no such setting"
    )
    return {"kind": "evasion", "data": inputs.data(rows), "norm": norm, "eps": eps, "attack": [attack]}


def _art_budget(kind: str, entry: Entry, inputs: Inputs, args: dict[str, Any], norm: str) -> float | None:
    if kind in ("PixelAttack", "ThresholdAttack"):
        return args.get("th") and (args["th"] * inputs.channels if norm == "l0" else args["th"] / 255)
    if kind == "FeatureAdversaries":
        return parse_number(entry.take("delta"))
    if ART[f"ART_{kind}"].smallest and kind != "CarliniLInfMethod":
        return None
    with entry.at("eps"):
        eps = parse_number(entry.take("eps", ART_BUDGETS.get(kind, 0.3)))
    args |= {} if kind == "CarliniLInfMethod" else {"eps": eps}
    return None if "Universal" in kind and norm == "linf" and eps >= 1 else eps


def _epsilons(entry: Entry, smallest: bool) -> Any:
    if smallest and "epsilons" in entry.values and not entry.has("epsilons"):
        return entry.take("epsilons", None)
    given = entry.take("epsilons")
    if entry.values["epsilons"].prefix != "np" and not str(given).endswith(".npy"):
        return given
    if not (path := entry.path("epsilons")).exists():
        entry.note("absent", f"The budgets are in {path}, so the plan has 0 in their place.")
        return 0
    with entry.at("epsilons"):
        # By their shortest decimals, or a float32's 0.1 would read 0.10000000149.
        return [float(str(value)) for value in Array(file=path).array().reshape(-1)]


def _distance(entry: Entry) -> str:
    if (given := str(entry.take("distance")).lower()) in NORMS.values() and entry.values["distance"].prefix != "fn":
        return given
    found = entry.function("distance")
    if entry.context.checking:
        return "l2"
    if (order := getattr(load(found), "p", None)) not in NORMS:
        raise entry.fault("distance", "this must be one of foolbox.distances.l0, l1, l2 and linf.")
    return NORMS[order]
