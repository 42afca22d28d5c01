"""The `stressmark` command. Everything heavy is imported inside the commands, which keeps `--help` quick."""

import io
import shlex
import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer
from typer import Argument, Option

import stressmark
from stressmark.api.shipped import SCHEMA
from stressmark.cli import completing, flags
from stressmark.cli.evaluating.attack import attack
from stressmark.cli.evaluating.audit import audit
from stressmark.cli.evaluating.corrupt import corrupt
from stressmark.cli.evaluating.poison import poison
from stressmark.cli.evaluating.run import run
from stressmark.cli.evaluating.score import score
from stressmark.cli.evaluating.train import train
from stressmark.cli.flags import Text

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"stressmark {stressmark.__version__}")
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[bool, Option("--version", callback=_print_version, is_eager=True, help="Print it.")] = False,
) -> None:
    """Measure how a trained model fails. Try `stressmark demo` first.

    Exit codes: 0 done, 1 a requirement is not met, 2 bad input, 3 failed or inconclusive, 130 interrupted.
    """


for command in (attack, corrupt, poison, audit, score, train, run):
    app.command()(command)


@app.command()
def demo(
    out: Annotated[str, Option(metavar="DIR", help="The run folder.")] = "runs/demo",
    seed: Annotated[int, Option(metavar="N", min=0, help="Decides the training and the random starts.")] = 0,
    json: flags.Json = False,
    quiet: flags.Quiet = False,
) -> None:
    """Train two small networks on handwritten digits, and run all four evaluations. It needs no files."""
    from stressmark.cli.summary import show, show_files

    show(run := stressmark.demo(out=out, seed=seed, quiet=quiet), as_json=json, quiet=quiet)
    raise typer.Exit(show_files(run, as_json=json, quiet=quiet))


@app.command()
def check(
    plan: flags.PlanFile,
    functions: flags.Functions = None,
    data_dir: flags.DataDir = None,
    weights_dir: flags.WeightsDir = None,
) -> None:
    """Validate a plan and print it in full, without loading its model or data."""
    checked = stressmark.check(plan, functions=functions, data_dir=data_dir, weights_dir=weights_dir)
    print(checked.plan, end="")
    for note in checked.notes:
        print(f"note: {note}", file=sys.stderr)


@app.command()
def export(
    run: flags.RunFolder,
    to: Annotated[str, Option(metavar="FILE", help="An .npz file, a folder, or MLflow's folder or address.")],
    evaluation: flags.Evaluation = None,
    format: Annotated[Text, Option(metavar="npz|npy|png|wav|mlflow", help="[default: from the name of --to]")] = None,
    experiment: Annotated[Text, Option(metavar="NAME", help="MLflow's experiment.  [default: stressmark]")] = None,
) -> None:
    """Write a run's examples, with the clean input where none was found. Or log its figures to MLflow."""
    if (format or "").lower() == "mlflow":
        if evaluation is not None:
            raise stressmark.InputError("MLflow gets every evaluation of the run. Leave --evaluation out.")
        print(stressmark.Run(run).to_mlflow(to, experiment=experiment or "stressmark"))
        return
    if experiment is not None:
        raise stressmark.InputError("--experiment is for MLflow. Add --format mlflow, or leave it out.")
    print(stressmark.export(run, to, evaluation=evaluation, format=format))
    if evaluation is None and len(entries := stressmark.Run(run).evaluations) > 1:
        print(f"note: this is the first of {len(entries)} entries. Choose with --evaluation.", file=sys.stderr)


@app.command()
def verify(
    context: typer.Context,
    run: flags.RunFolder,
    model: Annotated[Text, Option(metavar="SOURCE", help="Your copy of the model. Without it, you are asked.")] = None,
    weights: Annotated[Text, Option(metavar="FILE", help="[default: the file that the run names]")] = None,
    task: Annotated[Text, Option(metavar="SOURCE", help="Your copy of a task of your own, with --data.")] = None,
    defense: Annotated[Text, Option(metavar="SOURCE", help="Your copy of a defence that is not built in.")] = None,
    data: Annotated[Text, Option(metavar="SOURCE", help="Also compare the stored samples with this data.")] = None,
    labels: Annotated[Text, Option(metavar="FILE", help="The data's labels, if the run had such a file.")] = None,
    reader: Annotated[Text, Option(metavar="SOURCE", help="Your copy of a reader that is not built in.")] = None,
    evaluation: flags.Evaluation = None,
    yes: Annotated[bool, Option("--yes", "-y", help="Run the code that the run names, without asking.")] = False,
    device: flags.Device = None,
    trust_pickle: flags.TrustPickle = False,
    json: Annotated[bool, Option("--json", help="Print the outcome as JSON.")] = False,
) -> None:
    """Check a run's figures, examples and model, without attacking. Exits with 1 if any was altered."""
    from stressmark.cli.verifying import verify_flags

    raise typer.Exit(verify_flags(context.params))


@app.command()
def report(
    run: flags.RunFolder,
    format: Annotated[Text, Option(metavar="html|pdf|md|junit|csv", help="[default: from the name of --to]")] = None,
    to: Annotated[Text, Option(metavar="FILE", help="[default: report.html in RUN, or the format's ending]")] = None,
    no_samples: Annotated[bool, Option("--no-samples", help="Show no sample, nor its file's name.")] = False,
) -> None:
    """Write a run's report again, from its folder alone."""
    print(stressmark.report(run, to=to, format=format, samples=not no_samples))


@app.command()
def compare(
    a: Annotated[str, Argument(metavar="A", help="The run to compare with, such as the last release's.")],
    b: Annotated[str, Argument(metavar="B", help="The new run.")],
    to: Annotated[Text, Option("--to", "--out", metavar="FILE", help="Also write it, as .html, .pdf or .md.")] = None,
    allow_different: Annotated[
        bool, Option("--allow-different", help="Also compare where the threat models or the samples differ.")
    ] = False,
    fail_if_worse: Annotated[bool, Option("--fail-if-worse", help="Exit with 1 if B is clearly worse.")] = False,
    json: Annotated[bool, Option("--json", help="Print it as JSON, with every sample that changed.")] = False,
    no_samples: Annotated[bool, Option("--no-samples", help="Name no sample: give its row instead.")] = False,
) -> None:
    """Set two runs side by side, with paired tests on their common samples."""
    from stressmark.cli.comparing import show

    comparison = stressmark.compare(a, b, to=to, allow_different=allow_different, samples=not no_samples)
    raise typer.Exit(show(comparison, as_json=json, is_gate=fail_if_worse))


@app.command()
def prune(
    run: flags.RunFolder,
    everything: Annotated[bool, Option("--all", help="Remove all cached work. The results stay.")] = False,
) -> None:
    """Remove the cached work that a run's latest plan has no use for."""
    print(f"Freed {stressmark.prune(run, everything=everything) / 1e6:,.1f} MB.")


@app.command("list")
def list_parts(
    kind: Annotated[Text, Argument(metavar="[KIND]", help="attacks, corruptions, audits, models, plans...")] = None,
) -> None:
    """List the evaluations, attacks, defences, corruptions, built-in models, readers, named data sets and plans."""
    for title, parts in stressmark.list_parts(kind).items():
        print(title, *(f"  {name:<20} {summary}" for name, summary in parts.items()), sep="\n")


@app.command()
def init(
    context: typer.Context,
    plan: Annotated[
        str,
        Argument(
            metavar="[NAME]", help="A shipped plan: see `stressmark list plans`.", autocompletion=completing.plans
        ),
    ] = "starter",
    to: Annotated[str, Option("--to", "--out", metavar="FILE", help="The file to write.")] = "plan.yaml",
    model: Annotated[Text, Option(metavar="SOURCE", help="With --data, fit the plan to this model.")] = None,
    data: Annotated[Text, Option(metavar="SOURCE", help="Its test data.")] = None,
    weights: flags.Weights = None,
    mean: flags.Mean = None,
    std: flags.Std = None,
    class_names: flags.ClassNames = None,
    outputs: flags.Outputs = None,
    trust_pickle: flags.TrustPickle = False,
    labels: flags.Labels = None,
    range: flags.Range = None,
    size: flags.Size = None,
    frames: flags.Frames = None,
    unlabelled: flags.Unlabelled = False,
    sample_rate: flags.SampleRate = None,
    max_seconds: flags.MaxSeconds = None,
    data_dir: flags.DataDir = None,
) -> None:
    """Write a commented plan: one that fits your model and data, a shipped one, or one to fill in."""
    with redirect_stdout(sys.stderr):
        path = stressmark.init(**{key: value for key, value in context.params.items() if value is not False})
    step = "Read it" if model else "Put in your model and data"
    print(f"Wrote {path}. {step}, then: stressmark run {shlex.quote(str(path))}")


@app.command()
def schema() -> None:
    """Print the JSON Schema of a plan, for an editor or a linter."""
    print(SCHEMA.read_text(encoding="utf-8"), end="")


def main() -> None:
    # A terminal that cannot show a character must not end the command.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="stressmark")
    except stressmark.StressmarkError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, stressmark.InputError) else 3)
    except OSError as error:
        print(f"error: {error}. Finished work is kept: mend that, and run the same command again.", file=sys.stderr)
        sys.exit(3)
    except Exception:
        # A fault of ours, or one that nothing foresaw. Python's own exit code, 1, would read as an unmet requirement.
        sys.excepthook(*sys.exc_info())
        sys.exit(3)
