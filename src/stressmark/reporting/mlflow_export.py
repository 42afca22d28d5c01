"""A run's figures, logged to MLflow."""

import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from stressmark.core.errors import InputError, describe, import_extra
from stressmark.core.results import Entry, Results
from stressmark.reporting import wording
from stressmark.reporting.naming import told_apart
from stressmark.store.folder import RunFolder, seal_of

# The library reads these from the environment alone.
SWITCHES = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_ALLOW_FILE_STORE": "true"}
SEAL = "stressmark.seal"
# MLflow's own limits.
_LONGEST_NAME, _LONGEST_VALUE = 250, 500


def log_run(folder: RunFolder, to: str | os.PathLike[str], experiment: str) -> str:
    """Log a run with a child for each entry, unless those very results are there already. Return its id."""
    results, address = folder.read_results(), _address(to)
    with _environment(SWITCHES):
        mlflow = import_extra("mlflow", extra="mlflow", needed_for="An export to MLflow")
        try:
            client = mlflow.MlflowClient(address, registry_uri=address)
            found = client.get_experiment_by_name(experiment)
            place = found.experiment_id if found else client.create_experiment(experiment)
            earlier = client.search_runs([place], f"tags.`{SEAL}` = '{seal_of(results)}'")
            return str(earlier[0].info.run_id) if earlier else _Logger(mlflow, client, place).log(folder, results)
        except (mlflow.MlflowException, OSError) as error:
            raise InputError(f"MLflow did not take the run ({describe(error)}). Check its address.") from error


def _address(to: str | os.PathLike[str]) -> str:
    if isinstance(to, str) and (re.match(r"[a-z][\w+]+:", to) or to == "databricks"):
        return to
    path = Path(to).expanduser().absolute()
    if path.is_file() or (
        any(path.glob("[!.]*")) and not (any(path.glob("*/meta.yaml")) or (path / ".trash").is_dir())
    ):
        raise InputError(f"{path} holds other files, and is not MLflow's. Give its folder, or a new one.")
    return path.as_uri()


class _Logger:
    def __init__(self, mlflow: Any, client: Any, experiment: str) -> None:
        self._entities, self._client, self._experiment = mlflow.entities, client, experiment

    def log(self, folder: RunFolder, results: Results) -> str:
        shown = told_apart(results)
        tags = {
            f"requirement.{at}": f"{'met' if check.met else 'not met'}: {wording.check(check)}"
            for at, check in enumerate(shown.requirements, 1)
        }
        parent = self._run(folder.path.name, tags | {"exit_code": results.exit_code}, results.provenance, {})
        for file in filter(Path.is_file, (folder.results_file, folder.plan_file, folder.report_file)):
            self._client.log_artifact(parent, str(file))
        for entry, named in zip(results.evaluations, shown.evaluations, strict=True):
            child = self._run(wording.title(named), _tags(entry, parent), _parameters(entry), _figures(entry))
            self._client.set_terminated(child, "FINISHED" if wording.state(entry) == "done" else "FAILED")
        self._client.set_terminated(parent, "FAILED" if results.exit_code else "FINISHED")
        # Last, so that an export that was cut short is not taken for a whole one.
        self._client.set_tag(parent, SEAL, seal_of(results))
        return parent

    def _run(
        self, name: str, tags: Mapping[str, Any], settings: Mapping[str, Any], figures: Mapping[str, float]
    ) -> str:
        run = self._client.create_run(self._experiment, tags=dict(_flat(tags)), run_name=name[:_LONGEST_NAME])
        now = round(1000 * time.time())
        self._client.log_batch(
            run.info.run_id,
            metrics=[self._entities.Metric(key, figure, now, 0) for key, figure in figures.items()],
            params=[self._entities.Param(*pair) for pair in dict(_flat(settings)).items()],
        )
        return str(run.info.run_id)


def _tags(entry: Entry, parent: str) -> dict[str, Any]:
    doubts = [finding.code for finding in entry.findings if finding.level != "note"]
    own = {"evaluation": entry.name, "kind": entry.kind, "status": wording.state(entry), "baseline": entry.baseline}
    return own | {"warnings": ", ".join(doubts), "tags": entry.tags, "mlflow.parentRunId": parent}


def _parameters(entry: Entry) -> dict[str, Any]:
    hashes = {"model_hash": entry.model.get("hash"), "data_hash": entry.data.get("hash")}
    return {"settings": entry.settings, **entry.variant, **hashes, "samples": entry.samples}


def _figures(entry: Entry) -> dict[str, float]:
    """A chart shows no status, so the figures of an entry that is not done go by other names."""
    prefix = "" if wording.state(entry) == "done" else f"{wording.state(entry)}."
    figures: dict[str, float] = {"not_evaluated": entry.not_evaluated}
    for name, metric in entry.metrics.items():
        parts = {"": metric.value, ".low": metric.low, ".high": metric.high, ".n": metric.n}
        figures |= {_name(prefix + name + end): part for end, part in parts.items() if None not in (part, metric.value)}  # type: ignore[misc]
    return figures


def _flat(block: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in block.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        elif value not in (None, "", []):
            yield _name(f"{prefix}{key}"), str(value)[:_LONGEST_VALUE]


def _name(text: str) -> str:
    """A folder store makes a file of each name."""
    return re.sub(r"[^\w.-]", "_", text, flags=re.ASCII)[:_LONGEST_NAME]


@contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
