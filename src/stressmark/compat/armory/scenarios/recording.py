"""The meters of a config's `metric` block, its profiler, and its exports."""

import cProfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from stressmark.compat.armory.metrics import BY_DISTANCE, OF_PATCHES, TASK_METRICS, Metrics, Wanted
from stressmark.compat.armory.results.exports import write_sample
from stressmark.compat.armory.results.writing import compute_results
from stressmark.compat.armory.scenarios.batches import as_samples
from stressmark.core import metric_names
from stressmark.core.meters import GlobalMeter, Meter
from stressmark.core.probes import get_hub
from stressmark.core.writers import ResultsLogWriter, ResultsWriter

# By a result's prefix, the truth and the answers that it compares.
COMPARED = {
    "benign_": ("scenario.y", "scenario.y_pred"),
    "adversarial_": ("scenario.y", "scenario.y_pred_adv"),
    "targeted_": ("scenario.y_target", "scenario.y_pred_adv"),
}


class MetricsLogger:
    def __init__(self, metrics: Metrics, prefixes: Sequence[str], nli_model: str | None = None) -> None:
        final_only, tasks = not metrics.per_sample, _tasks(metrics, nli_model)
        named = [(one, _inputs(one, prefix), prefix) for prefix in prefixes for one in tasks]
        if "adversarial_" in prefixes:
            named += [(one, ("scenario.x", "scenario.x_adv"), "perturbation_") for one in metrics.perturbations]
        for wanted, inputs, prefix in named:
            task = wanted.own or wanted.name
            if task == OF_PATCHES[0]:
                # Our patches bear their targets already, as DAPRICOT's do.
                get_hub().connect_meter(GlobalMeter(f"{prefix}{task}", metric_names.get(OF_PATCHES[1]), *inputs))
                continue
            self.add_custom_task(task, inputs, prefix, wanted.kwargs, metrics.means, final_only, load_writer=False)
        self.results_writer = ResultsWriter(max_record_size=metrics.most_bytes)
        get_hub().connect_writer(self.results_writer, default=True)

    def add_custom_task(
        self,
        task: str,
        inputs: Sequence[str],
        prefix: str,
        metric_kwargs: Mapping[str, Any] | None = None,
        use_mean: bool = True,
        record_final_only: bool = True,
        suffix: str = "",
        load_writer: bool = True,
    ) -> None:
        """Record the metric `task` of any probes' `inputs`. With `load_writer`, its results are logged too."""
        metric, name = metric_names.find(task), task.replace(":", ".").rpartition(".")[2]
        if metric.kind == "population":
            meter: Meter = GlobalMeter(f"{prefix}{name}{suffix}", metric.built(), *inputs, final_kwargs=metric_kwargs)
        else:
            final = metric_names.get(metric.total or "safe_mean") if metric.total or use_mean else None
            meter = Meter(
                f"{prefix}{name}{suffix}",
                metric.built(),
                *inputs,
                metric_kwargs=metric_kwargs,
                final=final,
                final_name=f"{prefix}{metric.total or f'mean_{name}'}{suffix}",
                record_final_only=record_final_only and final is not None,
            )
        get_hub().connect_meter(meter)
        if load_writer:
            get_hub().connect_writer(ResultsLogWriter(), [meter])

    def results(self) -> dict[str, list[Any]]:
        """Close the hub, and return all records by name."""
        get_hub().close()
        return self.results_writer.get_output()


def _inputs(wanted: Wanted, prefix: str) -> tuple[str, ...]:
    truth, answers = COMPARED[prefix]
    if wanted.name in OF_PATCHES and not wanted.own:
        return "scenario.y_patch", answers
    return (truth, answers, "scenario.y_patch_metadata") if wanted.name == BY_DISTANCE else (truth, answers)


def _tasks(metrics: Metrics, nli_model: str | None) -> list[Wanted]:
    """HOTA and its parts make one record."""
    if parts := [one.name for one in metrics.tasks if one.name in TASK_METRICS["many"] and not one.own]:
        shown = {"means": metrics.means, "record_metric_per_sample": metrics.per_sample}
        return [Wanted("hota_metrics", {"tracked_classes": None, "metrics": parts} | shown)]
    meaning = Wanted("entailment", {"model_name": nli_model} if nli_model else {})
    return [meaning if one.name == meaning.name and not one.own else one for one in metrics.tasks]


class Profiler:
    """`kind` is None, basic or deterministic."""

    def __init__(self, kind: str | None) -> None:
        self.kind, self._seconds = kind, defaultdict[str, list[float]](list)
        self._profiles = defaultdict[str, cProfile.Profile](cProfile.Profile)

    @contextmanager
    def measure(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        with self._profiles[name] if self.kind == "deterministic" else nullcontext():
            yield
        self._seconds[name].append(time.perf_counter() - started)

    def results(self) -> dict[str, Any]:
        timed = {name: (len(each), sum(each)) for name, each in self._seconds.items() if self.kind}
        return compute_results(timed, self._profiles)


class SampleExporter:
    """Saves a sample as pictures, or at this `rate` as a sound."""

    def __init__(self, folder: str | Path, rate: int | None = None) -> None:
        self.folder, self.rate = Path(folder), rate

    def export(self, x: Any, basename: str, **_: Any) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        write_sample(self.folder, basename, as_samples([x])[0].numpy(), self.rate)


def export_meter(variable: str, export: Callable[[Any, str], Any], batches: int) -> Meter:
    def exporting(samples: Any) -> list[Any]:
        batch = get_hub().context["batch"]
        for at, sample in enumerate(samples if batch < batches else ()):
            export(sample, f"batch_{batch}_ex_{at}_{variable}")
        return []

    return Meter(f"{variable}_exporter", exporting, variable, record_final_only=True)
