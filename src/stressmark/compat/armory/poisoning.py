"""From a poisoning config to its evaluation."""

from typing import Annotated, Any, Literal

from pydantic import Field

from stressmark.compat.armory.attacks import RUNNING, Call
from stressmark.compat.armory.blocks import Block, Share
from stressmark.compat.armory.config import Config
from stressmark.compat.armory.datasets import Data
from stressmark.compat.armory.defenses import Defense, madry
from stressmark.compat.armory.models import Model, read_model
from stressmark.compat.armory.triggers import audio_trigger, image_trigger, sleeper_trigger
from stressmark.core.settings import Count, Positive, Whole
from stressmark.evaluations.poisoning.planting import MOST_TRIGGERED

Poisoning = dict[str, Any]
Classes = Whole | list[Whole | None]

OWN_TRIGGER = "stressmark.compat.armory.own_parts:stamped"
EXPLAINERS = Literal[
    "cifar10_explanatory_model",
    "gtsrb_explanatory_model",
    "resisc10_explanatory_model",
    "speech_commands_explanatory_model",
]
BADDET = {
    "BadDetRegionalMisclassificationAttack": "rma",
    "BadDetGlobalMisclassificationAttack": "gma",
    "BadDetObjectDisappearanceAttack": "oda",
    "BadDetObjectGenerationAttack": "oga",
}
# Under --check: the records that are read, and the least share planted, so that a few records leave some to plant.
CHECK_RECORDS, CHECK_IMAGES_WITH_BOXES, CHECK_FRACTION = 1024, 32, 0.5
# A budget this near a whole number of grey levels was meant as that number.
NEAR_LEVEL = 0.05


def read_poisoning(config: Config, data: Data, model: Model, defense: Defense) -> Poisoning:
    adhoc, flags, block = config.adhoc, config.flags, config.attack
    for key in ("adhoc", "attack"):
        if not config.root.values.get(key):
            raise config.root.fault(key, "a poisoning scenario needs this block. Give it.")
    for key in ("num_eval_batches", "skip_benign", "skip_attack", "skip_misclassified"):
        if getattr(flags, key):
            raise config.sysconfig.fault(key, "this is not for poisoning. Leave it out, or use --check.")
    if config.metric.rest():
        config.root.note("metric", "Poisoning has metrics of its own, as in Armory.")
    _about_scenario(config, block)
    call = Call(config, data, block, block.block("kwargs"), block.block("generate_kwargs"))
    variety, build = config.part(block, ATTACKS, "poisoning attack") or ("dlbd", _own)
    if variety != config.kind.variety and not config.own_scenario:
        raise block.fault(
            "name", f"this attack is {variety}, and the scenario is for {config.kind.variety}. Change one."
        )
    settings: Poisoning = {"kind": "poisoning", "seeds": 1, "train": data.trained} | build(call)
    is_planted = adhoc.need("poison_dataset", bool)
    if "fraction" not in settings:
        settings["fraction"] = adhoc.need("fraction_poisoned", Share) if is_planted else adhoc.take("fraction_poisoned")
    settings["fraction"] = settings["fraction"] if is_planted else 0
    if flags.check:
        settings["fraction"] = settings["fraction"] and max(settings["fraction"], CHECK_FRACTION)
        data.trained["limit"] = CHECK_IMAGES_WITH_BOXES if variety == "baddet" else CHECK_RECORDS
        if all(aim.get("row") is None for aim in settings.get("aims", ())):
            data.tested["limit"] = data.trained["limit"]
    return settings | _training(config, data, model, defense) | _bias(config, data)


def _about_scenario(config: Config, attack: Block) -> None:
    kwargs, adhoc = config.scenario.block("kwargs"), config.adhoc
    if config.own_scenario:
        kwargs.rest()
    kwargs.idle("Training always reads batches.", "fit_generator")
    kwargs.unless("The test samples always get the trigger.", triggered=True)
    attack.take("knowledge", Literal["white", "black"]), attack.take("type", Literal["clbd"])
    attack.idle("A poisoning attack always knows the labels.", "use_label")
    adhoc.idle("It is stored with the results, and changes no figure.", "experiment_id")
    adhoc.idle("Filters always get the labels in the form that they take.", "defense_categorical_labels")
    adhoc.idle("No boxes are drawn on exported images.", "export_threshold")
    inspected = "A filter inspects the undefended model, trained on the poisoned records."
    adhoc.idle(inspected, "fit_defense_classifier_outside_defense")
    adhoc.unless(inspected, defense_model=None, defense_train_epochs=adhoc.values.get("train_epochs"))
    if config.model.take("fit", bool) is False:
        config.model.note("fit", "A poisoning always trains its model.")
    if config.model.block("fit_kwargs").rest():
        config.model.note("fit_kwargs", "Poisoning takes its epochs and batch size from adhoc, as in Armory.")


def _training(config: Config, data: Data, model: Model, defense: Defense) -> Poisoning:
    adhoc, chosen = config.adhoc, list[dict[str, Any]]()
    if model.recipe is None:
        raise config.model.fault("module", "this model cannot be trained, and so not poisoned. Name another.")
    recipe = model.recipe | {"schedule": "constant", "epochs": config.steps(adhoc.need("train_epochs", Count))}
    recipe["batch_size"] = adhoc.take("fit_batch_size", Count, data.batch_size)
    is_filtered = adhoc.take("use_poison_filtering_defense", bool)
    if is_filtered and not defense.filter and not config.own_scenario:
        adhoc.warn("use_poison_filtering_defense", "defense names no PoisonFilteringDefence, so nothing is filtered.")
    if is_filtered is not False and defense.filter:
        chosen.append(defense.filter)
    elif defense.filter:
        adhoc.warn("use_poison_filtering_defense", "This is false, so the filter under defense does not run.")
    elif defense.trainer:
        raise config.defense.fault("module", "a trainer of your own cannot be poisoned here. Subclass Poison for it.")
    elif (mixing := defense.recipe.get("mixing")) and mixing["count"] == 2:
        chosen.append({"kind": "instahide", "value": mixing["noise"]})
    else:
        recipe |= defense.recipe
    return {"recipe": recipe, "defense": chosen}


def _bias(config: Config, data: Data) -> Poisoning:
    adhoc, keys = config.adhoc, ("explanatory_model", "majority_masks")
    if not adhoc.take("compute_fairness_metrics", bool) or config.flags.check:
        adhoc.idle("The bias metrics are not computed.", *keys)
        return {}
    if name := adhoc.take("majority_masks", str):
        adhoc.idle("majority_masks takes its place, as in Armory.", "explanatory_model")
        if (file := config.folders.named_file(name, *config.beside)) is None:
            config.lacks(
                adhoc, "majority_masks", f"{name} is not beside the config, in --data-dir or in --weights-dir."
            )
        return {"majority_masks": str(file or name)}
    if not isinstance(adhoc.values.get("explanatory_model"), dict):
        adhoc.need("explanatory_model", EXPLAINERS)
    elif not str((block := adhoc.block("explanatory_model")).values.get("module")).startswith("armory."):
        block.unless(
            "Its features are what its last linear layer is given.", activation_layer=None, preprocess_kwargs={}
        )
        block.idle("The model and the data show this.", "data_modality", "model_framework")
        model = read_model(config, data, block).block
        return {"explanatory_model": model | {"args": model["args"] | {"explains": True}}}
    else:
        block.rest()
    message = (
        "A model of the same kind, trained on the clean records from another seed, stands in for Armory's. So the "
        "sub-populations, and the bias metrics, do not compare with Armory's. For its own, give majority_masks."
    )
    adhoc.warn("explanatory_model", message, "stand_in")
    return {"explanatory_model": "control"}


def _classes(call: Call) -> Poisoning:
    adhoc = call.config.adhoc
    source, target = adhoc.need("source_class", Whole), adhoc.need("target_class", Whole)
    if source == target:
        raise adhoc.fault("target_class", "this is the source class too. Choose another.")
    return {"source": source, "target": target}


def _own(call: Call) -> Poisoning:
    if call.config.kind.variety != "dlbd":
        raise call.block.fault("module", "an attack of your own goes with the scenario Poison, or a subclass of it.")
    args = {"attack": call.config.code(call.block, call.kwargs), "kwargs": call.kwargs.rest()}
    return _classes(call) | {"trigger": {"kind": "own", "function": OWN_TRIGGER, "args": args}}


def _dirty_label(call: Call) -> Poisoning:
    return _classes(call) | {"trigger": image_trigger(call.config, call.kwargs)}


def _audio(call: Call) -> Poisoning:
    return _classes(call) | {"trigger": audio_trigger(call.config, call.kwargs.block("backdoor_kwargs", required=True))}


def _clean_label(call: Call) -> Poisoning:
    config, kwargs, classes = call.config, call.kwargs, _classes(call)
    if kwargs.take("target", Whole, classes["target"]) != classes["target"]:
        raise kwargs.fault("target", f"adhoc.target_class is {classes['target']}. Make them agree.")
    if (norm := call.norm()) == "l1":
        raise kwargs.fault("norm", 'give "inf" or 2.')
    kwargs.idle("The model states its classes.", "n_classes")
    kwargs.idle("Steps shrink from half of the budget, and start at the clean record.", "eps_step", "num_random_init")
    config.adhoc.idle("This attack takes its share from pp_poison, as in Armory.", "fraction_poisoned")
    settings = classes | {"attack": "clbd", "norm": norm, "eps": _budget(kwargs, "eps", 0.3), "steps": call.steps()}
    hardening = call.block.block("adversarial_trainer_kwargs")
    if call.block.take("use_adversarial_trainer", bool):
        settings["hardening"] = madry(config, hardening)["adversary"]
    elif hardening.rest():
        hardening.note("", "This counts only with use_adversarial_trainer.")
    trigger = image_trigger(config, kwargs.block("backdoor_kwargs", required=True))
    return settings | {"trigger": trigger, "fraction": kwargs.take("pp_poison", Share, 0.33)}


def _budget(kwargs: Block, key: str, usual: float) -> float:
    eps: float = kwargs.take(key, Positive, usual)
    if 1e-9 < round(255 * eps) - 255 * eps < NEAR_LEVEL:
        kwargs.note(key, f"Planted records have 8 bits, so this is read as {round(255 * eps)}/255.")
        return round(255 * eps) / 255
    return eps


def _matching(call: Call) -> Poisoning:
    kwargs = call.kwargs
    kwargs.idle(RUNNING, "verbose", "batch_size", "device_name", "retrain_batch_size")
    kwargs.idle("Gradient matching has a schedule of its own, which suits the budget.", "learning_rate_schedule")
    kwargs.idle("Records keep to the data's own range.", "clip_values")
    call.block.unless("The surrogate is trained here, and cached.", proxy_classifier_weights_file=None)
    steps, restarts = call.steps("max_epochs", 250), call.steps("max_trials", 8)
    return {"eps": _budget(kwargs, "epsilon", 0.1), "steps": steps, "restarts": restarts}


def _witches_brew(call: Call) -> Poisoning:
    adhoc, keys = call.config.adhoc, {"source": "source_class", "target": "target_class", "row": "trigger_index"}
    call.kwargs.idle(
        "Crafted records are cached in the run folder instead.", "data_filepath", "overwrite_presaved_data"
    )
    given = {ours: adhoc.take(key, Classes) for ours, key in keys.items()} | {
        "target": adhoc.need("target_class", Classes)
    }
    lists = {key: value if isinstance(value, list) else [value] for key, value in given.items()}
    count = max(map(len, lists.values()))
    for key, values in lists.items():
        if len(values) != count and (len(values) != 1 or (key == "row" and values != [None])):
            raise adhoc.fault(keys[key], f"another of the three lists has {count} items. Give as many here.")
    aims = [{key: values[at % len(values)] for key, values in lists.items()} for at in range(count)]
    return _matching(call) | {"attack": "witches-brew", "aims": aims, "fraction_of": "set"}


def _sleeper_agent(call: Call) -> Poisoning:
    kwargs, config = call.kwargs, call.config
    kwargs.unless(f"The gradient comes from up to {MOST_TRIGGERED:,} source images.", k_trigger=MOST_TRIGGERED)
    retrains, phases = kwargs.take("model_retrain", bool), kwargs.take("retraining_factor", Count, 1)
    epochs = config.adhoc.values.get("train_epochs") if retrains else kwargs.values.get("model_retraining_epoch")
    kwargs.unless("The surrogate is trained again for adhoc.train_epochs.", model_retraining_epoch=epochs)
    by_gradient = kwargs.take("selection_strategy", Literal["random", "max-norm"]) == "max-norm"
    settings = {"attack": "sleeper-agent", "selection": "gradient" if by_gradient else "random"}
    retrainings = config.steps(phases - 1) if retrains and phases > 1 else 0
    return (
        _classes(call)
        | _matching(call)
        | settings
        | {"trigger": sleeper_trigger(config, kwargs), "retrainings": retrainings}
    )


def _baddet(call: Call) -> Poisoning:
    kwargs, adhoc = call.kwargs, call.config.adhoc
    variant = BADDET[kwargs.need("attack_variant", Literal[*BADDET])]
    trigger = image_trigger(call.config, kwargs.block("backdoor_kwargs", required=True))
    settings = {"attack": f"baddet-{variant}", "trigger": trigger}
    settings["threshold"] = adhoc.take("score_threshold", Annotated[Positive, Field(lt=1)])
    for key, idle in (("source", ("gma", "oga")), ("target", ("oda",))):
        if variant in idle:
            adhoc.idle("This attack has none.", f"{key}_class")
        else:
            is_optional = (key, variant) == ("source", "rma")
            settings[key] = (adhoc.take if is_optional else adhoc.need)(f"{key}_class", Whole)
    if variant != "oga":
        kwargs.idle("This attack makes up no box.", "bbox_height", "bbox_width")
        return settings
    box = [kwargs.need(key, Count) for key in ("bbox_height", "bbox_width")]
    return settings | {"box": box, "test_triggers": kwargs.take("num_test_triggers", Count)}


_LOADER = "armory.art_experimental.attacks.{0}:{0}".format
ATTACKS = {
    _LOADER("poison_loader_dlbd"): ("dlbd", _dirty_label),
    _LOADER("poison_loader_audio"): ("dlbd", _audio),
    _LOADER("poison_loader_clbd"): ("clbd", _clean_label),
    _LOADER("poison_loader_obj_det"): ("baddet", _baddet),
    "armory.art_experimental.attacks.gradient_matching:GradientMatchingWrapper": ("witches-brew", _witches_brew),
    "art.attacks:SleeperAgentAttack": ("sleeper-agent", _sleeper_agent),
}
