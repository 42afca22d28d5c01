"""A run folder: `results.json`, `plan.yaml`, `report.html`, and Parquet files under `samples/` and `examples/`."""

import json
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout
from pydantic import ValidationError

from stressmark.core.errors import InputError, describe, listed
from stressmark.core.files import PARTIAL_SUFFIX, SYSTEM_FILES, missing, read_text, replacing, write_text
from stressmark.core.hashing import digest, digest_file
from stressmark.core.results import FORMAT, Entry, Results
from stressmark.store.examples import Example, read_examples
from stressmark.store.units import UnitCache

PRIVATE = ".stressmark"


class DamageError(InputError):
    """A file of the run cannot be read. `fault` says so without the advice, which is not for a reviewer."""

    def __init__(self, fault: str, advice: str = "Run the plan again to restore it.") -> None:
        super().__init__(f"{fault}. {advice}")
        self.fault = fault


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().absolute()
        self.results_file, self.plan_file = self.path / "results.json", self.path / "plan.yaml"
        self.report_file = self.path / "report.html"
        self.units = UnitCache(self.path / PRIVATE / "units")
        self._attempt_file, self._in_use_file = self.path / PRIVATE / "attempt", self.path / PRIVATE / "in-use"

    @property
    def pending(self) -> "RunFolder":
        """Where a run's files wait for `write_results`, so that the results before them stay whole until then."""
        return RunFolder(self.path / PRIVATE / "pending")

    def check_free(self) -> None:
        """Refuse a place where a run would mix with, or overwrite, files that are not a run's."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Give --out a folder.")
        others = sorted(item.name for item in self.path.glob("*") if item.name.lower() not in SYSTEM_FILES)
        if others and PRIVATE not in others:
            try:
                self.read_results()
            except InputError:
                raise InputError(
                    f"{self.path} holds other files ({listed(others, most=3)}) and is not a run folder. "
                    "Give --out a new or empty folder."
                ) from None

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder for one run. The system frees the lock if the process dies."""
        self.check_free()
        try:
            (self.path / PRIVATE).mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.path / PRIVATE / "lock").acquire(timeout=0)
        except Timeout:
            raise InputError(f"Another run is using {self.path}. Wait for it, or give another --out.") from None
        except OSError as error:
            raise InputError(f"{self.path} cannot be written ({error.strerror}). Give another --out.") from error
        with lock:
            # What a run that was killed was writing.
            for folder in (self.path / name for name in ("", "samples", "examples", "patches", PRIVATE)):
                for scratch in list((folder.rglob if folder.name == PRIVATE else folder.glob)(f".*{PARTIAL_SUFFIX}")):
                    scratch.unlink()
            shutil.rmtree(self.pending.path, ignore_errors=True)
            try:
                yield
            finally:
                shutil.rmtree(self.pending.path, ignore_errors=True)

    def attempt(self) -> str:
        """Return a name that lasts until results are next written, however often the run is interrupted."""
        if not self._attempt_file.exists():
            write_text(self._attempt_file, uuid.uuid4().hex)
        return self._attempt_file.read_text(encoding="utf-8", errors="replace")

    def note_in_use(self, keys: Iterable[str]) -> None:
        write_text(self._in_use_file, "\n".join(sorted(keys)))

    def prune(self, *, everything: bool) -> int:
        """Remove cached work that the latest plan has no use for, or all. Return how many bytes that frees."""
        if not (self.path / PRIVATE).is_dir():
            self.read_results()
            return 0
        with self.claimed():
            if everything:
                return self.units.prune(set())
            if not self._in_use_file.is_file():
                raise InputError(f"{self.path} does not say which work its plan uses. Run that again, or give --all.")
            return self.units.prune(set(read_text(self._in_use_file, "the list of units").split()))

    def keep_config(self, file: Path | None) -> None:
        """Copy the file that a training was read from, unless it is in this folder already."""
        if file and file.resolve().parent != self.path.resolve():
            taken = file.name in (self.plan_file.name, self.results_file.name)
            with replacing(self.path / (f"config{file.suffix}" if taken else file.name)) as scratch:
                shutil.copyfile(file, scratch)

    def write_table(self, stem: str, table: pa.Table) -> str:
        name = f"samples/{stem}.parquet"
        with replacing(self.path / name) as scratch:
            # Arrow's own allocator could not use the memory that NumPy has freed.
            pq.write_table(
                table, scratch, compression="zstd", row_group_size=2**16, memory_pool=pa.system_memory_pool()
            )
        return name

    def write_patches(self, stem: str, pictures: Mapping[str, bytes]) -> list[str]:
        names = [f"patches/{stem}-{row}.png" for row in pictures]
        for name, picture in zip(names, pictures.values(), strict=True):
            with replacing(self.path / name) as scratch:
                scratch.write_bytes(picture)
        return names

    def link_examples(self, stem: str, files: Sequence[Path]) -> list[str]:
        """Give cached examples their public names, without a second copy where the disk has hard links."""
        names = [f"examples/{stem}-{position:05d}.parquet" for position in range(len(files))]
        for file, name in zip(files, names, strict=True):
            with replacing(self.path / name) as scratch:
                try:
                    os.link(file, scratch)
                except OSError:
                    shutil.copyfile(file, scratch)
        return names

    def write_results(self, results: Results, plan: str) -> None:
        """Put the results, their plan and the pending files in place, and remove what only earlier results used."""
        try:
            earlier = _files_of(self.read_results())
        except InputError:
            earlier = set()
        complete, pending = Results.model_validate_json(results_json(results)), self.pending
        write_text(pending.plan_file, plan)
        write_text(pending.results_file, results_json(results.model_copy(update={"seal": seal_of(complete)})))
        self.report_file.unlink(missing_ok=True)
        # Absent for the moment of the renaming, and so never found beside another run's tables.
        self.results_file.unlink(missing_ok=True)
        for file in (*pending.path.glob("*/*"), pending.plan_file, pending.results_file):
            (place := self.path / file.relative_to(pending.path)).parent.mkdir(exist_ok=True)
            shutil.move(file, place) if place.parent.is_symlink() else file.replace(place)
        self._attempt_file.unlink(missing_ok=True)
        for name in earlier - _files_of(results):
            if re.fullmatch(r"(samples|examples)/[\w-]+\.parquet|patches/[\w-]+\.png", name):
                (self.path / name).unlink(missing_ok=True)

    def read_results(self) -> Results:
        if not self.path.exists():
            raise missing(self.path, "the run folder")
        if not self.results_file.is_file():
            raise InputError(f"{self.path} holds no results.json. Name the --out folder of a run that has finished.")
        try:
            stored = json.loads(read_text(self.results_file, "the results"))
            if stored["format"] > FORMAT:
                raise InputError(f"{self.results_file} has format {stored['format']}. Upgrade Stressmark to read it.")
            return Results.model_validate(stored)
        except (json.JSONDecodeError, ValidationError, KeyError, TypeError, RecursionError) as error:
            cause = (
                f"at {'.'.join(map(str, error.errors()[0]['loc']))}"
                if isinstance(error, ValidationError)
                else describe(error)
            )
            raise DamageError(f"{self.results_file} is damaged or is not Stressmark's ({cause})") from error

    def read_table(self, entry: Entry) -> pa.Table:
        if entry.table is None:
            raise DamageError(f'"{entry.name}" has no samples', "It failed: see its findings in results.json.")
        with self.reading(entry.table) as path, pq.ParquetFile(path) as file:
            return file.read()

    def read_examples(self, entry: Entry) -> Iterator[Example]:
        for name in entry.examples:
            yield from self.read_example_file(name)

    def read_example_file(self, name: str) -> Iterator[Example]:
        with self.reading(name) as path:
            yield from read_examples(path)

    def digest_of(self, name: str) -> str:
        with self.reading(name) as path:
            return digest_file(path)

    @contextmanager
    def reading(self, name: str) -> Iterator[Path]:
        # The results may be someone else's, so a name in them must not lead out of the folder.
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise DamageError(f'{self.results_file} names "{name}", which is outside the run folder')
        try:
            yield self.path / name
        except (OSError, ValueError, pa.ArrowException) as error:
            raise DamageError(f"{self.path / name} is missing or damaged ({describe(error)})") from error


def results_json(results: Results) -> str:
    text = json.dumps(results.model_dump(mode="json"), indent=2, ensure_ascii=False, allow_nan=False) + "\n"
    # A file's name need not be valid UTF-8.
    return re.sub("[\udc80-\udcff]", lambda byte: f"\\\\x{ord(byte[0]) & 255:x}", text)


def seal_of(results: Results) -> str:
    # Of the keys that were stored, so that a later version's new fields leave an older seal whole.
    return digest(json.dumps(results.model_dump(mode="json", exclude={"seal"}, exclude_unset=True), sort_keys=True))


def slug(name: str) -> str:
    """Return free text as a safe part of a file's name."""
    return re.sub(r"[^a-z0-9]+", "-", name.lower())[:40].strip("-") or "run"


def _files_of(results: Results) -> set[str]:
    return {name for entry in results.evaluations for name in (entry.table, *entry.examples, *entry.patches) if name}
