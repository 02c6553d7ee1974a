"""One `vqa train`: check everything, train or resume, then predict and score."""

from contextlib import nullcontext
from dataclasses import asdict
from typing import Any

import tomli_w
import torch

from vqa import __version__
from vqa.common.console import duration, say, warn
from vqa.common.errors import VqaError
from vqa.common.files import digest, sha256, sole_writer, write_json, write_text
from vqa.evaluate.priors import Priors
from vqa.evaluate.scoring import say_scores
from vqa.evaluate.split import Evaluator
from vqa.runtime.distributed_context import DistributedContext, concrete
from vqa.runtime.inputs import Inputs, choose_sets
from vqa.runtime.weights import load_weights
from vqa.stores.features import parses
from vqa.stores.features.store import Store
from vqa.stores.runs.folders import RunFolder, write_sealed
from vqa.stores.runs.manifests import RUN_FORMAT, Manifest, Parent
from vqa.tasks.base import Context, Parser, Task, Videos
from vqa.tasks.feature_view import FeatureView
from vqa.tasks.settings import changes
from vqa.train import splits
from vqa.train.loop import Loop
from vqa.workflows import continuing, parents
from vqa.workflows.parses import Unparsed, parser_for
from vqa.workflows.request import TrainingRequest


class TrainingJob:
    """Making one checks the request, and writes nothing."""

    def __init__(self, request: TrainingRequest, *, dry_run: bool = False) -> None:
        self.request, self.spec, self.settings = request, request.spec, request.settings()
        self.world = world = DistributedContext(request.devices, request.nodes, request.device)
        self.folder, self.parent = request.folder(), request.parent
        precision = concrete(self.settings.train.precision, world.device.type)
        if world.is_main:
            model = f"{self.spec.name} blind" if request.blind else self.spec.name
            devices = f"{world.device.type} x{world.size}" if world.size > 1 else world.device.type
            say(
                f"Training {model} with preset {request.chosen_preset()} on {devices} "
                f"({precision}), in {self.folder.path}."
            )
            if request.preset_version < self.spec.preset_version(request.chosen_preset()):
                say(
                    f"This run keeps version {request.preset_version} of the preset, with which it "
                    "or its parent began. For today's, choose another --run, without --init."
                )
        self.store = Store(request.store)
        self._read_data()
        self.parser = self._parser()
        self.view = self.inputs.plan(self.settings.data.frames) if self.inputs.sets else None
        self.manifest = self._describe()
        self.earlier = None
        if not dry_run:
            self.earlier = continuing.earlier(self.folder, self.spec, self.manifest, self.inputs)

    def _read_data(self) -> None:
        request, store = self.request, self.store
        theirs = self.parent.manifest() if self.parent else None
        dataset = splits.choose_dataset(
            store, self.spec.records, request.dataset, theirs.dataset if theirs else None
        )
        self.data = splits.for_training(store, dataset, self.settings.data)
        inherited = (
            list(theirs.features) if theirs and set(theirs.features) <= set(store.sets()) else []
        )
        sets = [] if request.blind else choose_sets(store, self.spec, request.features or inherited)
        self.inputs = inputs = Inputs(
            store,
            dataset,
            {name: name for name in sets},
            self.data.parts,
            allow_missing=request.allow_missing,
        )
        self.train, self.val = (
            inputs.parts[split].take(
                inputs.has_video(inputs.parts[split]) & inputs.parts[split].labelled()
            )
            for split in ("train", "val")
        )
        if not len(self.train) or not len(self.val):
            split = "val" if len(self.train) else "train"
            raise VqaError(
                f"No {split} record has a label and {' and '.join(sets) or 'text'}. Extract them."
            )
        self.dropped = {s: inputs.lacking[s] for s in ("train", "val") if s in inputs.lacking}
        self.notes = self.data.notes + [
            f"{count:,} {split} records dropped: no video"
            for split, (count, *_) in self.dropped.items()
        ]
        for split in ("train", "val"):
            if bare := int((~inputs.parts[split].labelled()).sum()):
                self.notes.append(f"{bare:,} {split} records dropped: no label")
        own = set().union(*parents.files_in(inputs, "train").values())
        for split in dict.fromkeys([*self.data.scored, "val"]):
            named, copies = (
                splits.leaks(inputs.parts, [split]),
                parents.already_seen(own, inputs, split),
            )
            self.notes += named
            if copies and not named:
                self.notes.append(f"{copies:,} {split} videos are copies of ones in train")
        for split in self.data.scored if self.parent else ():
            if self.parent and (
                seen := parents.already_seen(parents.trained_files(self.parent), inputs, split)
            ):
                self.notes.append(f"its parent trained on {seen:,} {split} videos")

    def _parser(self) -> Parser | None:
        if not self.spec.reads_parses(self.settings):
            return None
        switch, store, dataset = f"model.{self.spec.parse_switch}", self.store, self.data.dataset
        try:
            return parser_for(
                store, dataset, self.data.parts, f", or train with --set {switch}=false"
            )
        except Unparsed:
            if store.recipe("parses") and not parses.is_declined(store, dataset):
                raise
        self.settings = self.spec.settings(None, self.settings.model_dump(), {switch: False})
        self.notes.append(f"dependency head off: {dataset} has no parses")
        return None

    def _describe(self) -> Manifest:
        request, view, sources = self.request, self.view, self.data.sources
        recipes = dict(view.recipes) if view else {}
        if self.parser:
            recipes["parses"] = self.store.recipe("parses") or {}
        preset = self.spec.settings_at(request.chosen_preset(), request.preset_version)
        changed = changes(preset, self.settings)
        if idle := [key for key in self.spec.unused(self.settings) if key in changed]:
            self.notes.append(f"{', '.join(idle)}: no effect on {self.spec.name}")
        parts, parent = self.inputs.parts, self.parent
        return Manifest(
            vqa_run_version=RUN_FORMAT,
            vqa_version=__version__,
            model=self.spec.name,
            dataset=self.data.dataset,
            blind=request.blind,
            preset=request.chosen_preset(),
            preset_version=request.preset_version,
            settings=self.settings.model_dump(mode="json"),
            recipes=recipes,
            shape=view.shape if view else None,
            feature_precision=self.inputs.precision(),
            store=str(self.store.path.absolute()),
            data=digest([sources["train"], sources.get("val"), self.dropped]),
            scored={s: parts[s].attributes["source"]["fingerprint"] for s in self.data.scored},
            training_records=len(self.train),
            notes=self.notes,
            test_carved=self.data.test_carved,
            records=self.spec.records,
            records_digest=digest([sources["train"], sources.get("val")]),
            features=dict(view.sets) if view else {},
            pooled=view.pooled if view else None,
            changed={key: value for key, value in changed.items() if key not in idle},
            parent=Parent(run=str(parent.path), weights_sha256=sha256(parent.weights_file))
            if parent
            else None,
            code=self.spec.code,
            inputs=digest(self.inputs.stamps(["train", "val"])),
        )

    def build(self) -> tuple[Task, Any, Videos | None]:
        """The task and its model, as training starts or resumes with them."""
        view = FeatureView.of_run(self.earlier) if self.earlier else self.view
        context = Context(
            self.settings, view, self.parser, self.world.device, self.manifest.parser_name
        )
        kind = self.spec.task(self.settings)
        if self.earlier:
            task = kind.restore(context, self.folder)
        else:
            task = kind.fit(context, self.train, self.parent)
        self.manifest.notes += task.notes(self.inputs.parts)
        self.manifest.facts = task.facts()
        if self.world.is_main:
            parts = {"train": self.train, "val": self.val}
            parts |= {split: self.inputs.parts[split] for split in self.data.scored}
            counts = ", ".join(f"{len(table):,} {split}" for split, table in parts.items())
            seen = f", with {' and '.join(view.sets)}" if view else ""
            say(f"{self.data.dataset}: {counts}{seen}.")
            for note in self.manifest.notes:
                warn(f"Note: {note}.")
        videos = self.inputs.reader(view, self.settings.job.cache_gb)
        torch.manual_seed(self.settings.train.seed)
        model = task.build_model()
        if not self.earlier:
            task.initialise(model, self.train, videos)
            for line in parents.carry_over(self.parent, task, model) if self.parent else ():
                if self.world.is_main:
                    say(line)
        return task, model, videos

    def _begin(self, task: Task, priors: Priors) -> None:
        """Write what the run is, with run.json last, as it vouches for the rest."""
        folder, manifest, was = self.folder, self.manifest, self.earlier
        if folder.finished or (folder.trained or folder.checkpoint_file.exists()) != bool(was):
            raise VqaError(f"Another job has just written {folder.path}. Run this again.")
        if was:
            manifest.inputs_unknown = was.inputs_unknown
            manifest.code_changed = was.code_changed or was.code != manifest.code
        trained = set().union(*parents.files_in(self.inputs, "train").values())
        trained |= parents.trained_files(self.parent) if self.parent else set()
        read = {"stamps": self.inputs.stamps(self.inputs.parts), "trained_on": sorted(trained)}
        if was and was.inputs:  # Until run.json is replaced, it must not vouch for the old list.
            was.files.pop(folder.inputs_file.name, None)
            write_sealed(folder.manifest_file, was)
        write_json(folder.inputs_file, read)
        write_json(folder.priors_file, asdict(priors))
        write_text(folder.settings_file, tomli_w.dumps(manifest.settings))
        manifest.files = folder.hashes([*task.save(folder), folder.inputs_file, folder.priors_file])
        write_sealed(folder.manifest_file, manifest)

    def run(self) -> None:
        world, folder = self.world, self.folder
        task, model, videos = self.build()
        priors, trained = Priors.of(self.train), self.earlier is not None and folder.trained
        training = folder.training() if trained else None
        for table in () if trained else (self.train, self.val):
            task.prepare(table)
        busy = f"Another job is training {folder.path}. Choose another --run."
        with world.launched(), sole_writer(folder.path, busy) if world.is_main else nullcontext():
            if world.is_main:
                self._begin(task, priors)
            if training is None:
                training = Loop(world, task, model, folder, (self.train, self.val), videos).run()
            elif world.is_main:
                say(f"{folder.path} is trained, so it only predicts.")
            load_weights(folder.weights_file, model.to(world.device))
            if world.is_main:
                write_sealed(folder.training_file, training)
                folder.checkpoint_file.unlink(missing_ok=True)  # Three times the weights' size.
            weights, dataset = f"{sha256(folder.weights_file)} {self.spec.code}", self.data.dataset
            evaluator = Evaluator(
                world, task, model, weights, priors, dataset, self.inputs, videos, folder
            )
            evaluator.run(
                self.data.scored, training, *filter(lambda p: p.exists(), [folder.log_file])
            )
        if world.is_main:
            if not self.request.hide_test:
                say_scores(folder)
            took = f"{duration(training.seconds)} of training, " if training.seconds else ""
            say(f"Finished {folder.path}: {took}best epoch {training.best_epoch}.")


def train(request: TrainingRequest) -> RunFolder:
    job = TrainingJob(request)
    if not job.folder.finished:
        job.run()
    elif job.world.is_main:
        job.folder.results()  # Refuses one that is damaged.
        say(f"{job.folder.path} is already finished, and is left as it is. See `vqa report`.")
    return job.folder
