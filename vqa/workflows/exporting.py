"""`vqa export`: a copy of a finished run that is fit to publish."""

import shutil
from pathlib import Path

import tomli_w

from vqa.common.console import working
from vqa.common.errors import VqaError
from vqa.common.files import atomic_write, temporary_path_in, write_json, write_text
from vqa.evaluate.run_sources import find_run
from vqa.runtime.weights import read_weights
from vqa.stores.runs import exports
from vqa.stores.runs.folders import RunFolder, write_with_checksum
from vqa.workflows.model_card import model_card


def _files_to_copy(run: RunFolder) -> list[Path]:
    """List the files that are published as they are: the weights, the tokenizer and so on."""
    rewritten_or_private = {run.vocabulary_file, run.inputs_file, run.priors_file}
    for scores in run.results().splits:
        rewritten_or_private |= {
            run.predictions_file(scores.split),
            run.examples_file(scores.split),
        }
    # A run of an early release lists no files.
    unlisted = [path for path in (run.tokenizer_file, run.log_file) if path.exists()]
    return sorted({run.weights_file, *unlisted, *run.listed_files()} - rewritten_or_private)


def _write_export(run: RunFolder, export: RunFolder, name: str) -> None:
    """Fill an empty folder with the run's public files. `name` is the title of its model card."""
    manifest = run.manifest()
    vocabulary = run.read(run.vocabulary_file)
    paths = exports.PathRemover(manifest, vocabulary)
    for path in _files_to_copy(run):
        with atomic_write(export.path / path.relative_to(run.path)) as scratch:
            shutil.copyfile(run.checked(path), scratch)
    write_json(export.vocabulary_file, exports.public_vocabulary(vocabulary, paths))
    if manifest.inputs:
        write_json(export.inputs_file, exports.public_inputs(run.read(run.inputs_file)))
    write_with_checksum(export.training_file, run.training())
    write_with_checksum(export.results_file, exports.public_results(run.results(), paths))
    public = exports.public_manifest(manifest, paths)
    write_text(export.settings_file, tomli_w.dumps(public.settings))
    public.files = export.hashes(sorted(path for path in export.path.rglob("*") if path.is_file()))
    write_with_checksum(export.manifest_file, public)
    # The card has no recorded hash, because its author is meant to edit it.
    write_text(export.path / "README.md", model_card(export, name))


def _is_same_export(first: RunFolder, second: RunFolder) -> bool:
    """Return whether `first` exists and has the run.json, and so the hashes, of `second`."""
    if not first.manifest_file.is_file():
        return False
    return first.manifest_file.read_bytes() == second.manifest_file.read_bytes()


def export_run(run_path: Path, out: Path) -> RunFolder:
    """Write a finished run to the folder `out`, without its examples, records and local paths.

    `out` must be new, or hold only hidden files, as a fresh clone of a repository does.
    """
    run = find_run(run_path)
    run.results()  # This refuses a run that is not finished.
    if run.manifest().exported:
        raise VqaError(f"{run_path} is already an exported run. Copy its folder instead.")
    destination = out.resolve()
    if destination.is_relative_to(run.path.resolve()):
        raise VqaError(f"{out} is within the run. Give --out a folder elsewhere.")
    with working(f"Exporting {run_path}"), temporary_path_in(destination.parent) as scratch:
        read_weights(run.weights_file)  # This verifies their checksum.
        staged = RunFolder(scratch)
        _write_export(run, staged, destination.name)
        if _is_same_export(RunFolder(out), staged):
            return find_run(destination)
        if out.is_file() or any(out.glob("[!.]*")):
            raise VqaError(f"{out} holds other files, and is left as it is. Choose another --out.")
        if out.exists():  # run.json comes last, as it marks the folder as a run.
            for path in sorted(scratch.iterdir(), key=lambda path: path == staged.manifest_file):
                shutil.move(path, out)
        else:
            scratch.rename(destination)
    return RunFolder(out)
