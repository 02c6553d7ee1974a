"""One `vqa train`: check everything, train or resume, then predict and score."""

from contextlib import nullcontext
from dataclasses import asdict
from typing import NamedTuple

import tomli_w
import torch
from torch import nn

from vqa import __version__
from vqa.common.console import format_duration, say, warn
from vqa.common.errors import VqaError
from vqa.common.files import json_digest, lock_folder, sha256, write_json, write_text
from vqa.evaluate.evaluator import Evaluator
from vqa.evaluate.priors import Priors
from vqa.evaluate.scoring import say_scores
from vqa.runtime.distributed_context import DistributedContext
from vqa.runtime.precision import resolve_precision
from vqa.runtime.weights import load_weights, save_weights
from vqa.stores.features import parses
from vqa.stores.features.store import Store
from vqa.stores.features.tables import Table
from vqa.stores.runs.folders import RunFolder, write_with_checksum
from vqa.stores.runs.manifests import RUN_FORMAT, Manifest, Parent, Training
from vqa.tasks.base import AnyTask, Parser, TaskContext
from vqa.tasks.feature_view import FeatureView
from vqa.tasks.trainable import AnyTrainableTask, TrainableTask
from vqa.tasks.video_reader import VideoReader
from vqa.train.loop import TrainingLoop
from vqa.workflows import parents, resuming
from vqa.workflows.parses import MissingParses, stored_parser
from vqa.workflows.request import TrainingRequest
from vqa.workflows.run_data import load_run_data


class BuiltModel(NamedTuple):
    task: AnyTask
    model: nn.Module
    videos: VideoReader | None


class TrainingJob:
    """The constructor checks the request against the store and the run, and writes nothing."""

    def __init__(self, request: TrainingRequest, *, dry_run: bool = False) -> None:
        """Find the settings, records and features of a `vqa train`, and any run to resume."""
        self.request = request
        self.spec = request.spec
        self.settings = request.settings()
        self.world = DistributedContext(request.devices, request.nodes, request.device)
        self.folder = request.folder()
        self.parent = request.parent
        trains = issubclass(self.spec.choose_task_class(self.settings), TrainableTask)
        if self.parent and not trains:
            raise VqaError(
                f"With the settings of {self.parent.path}, nothing would be trained. Leave --init "
                "out, and name the model with --set model.name=NAME."
            )
        self._announce(trains=trains)

        self.store = Store(request.store)
        self.data = load_run_data(request, self.store, self.settings.data, trains=trains)
        self.inputs = self.data.inputs
        self.dataset = self.data.splits.dataset
        self.notes = self.data.notes()
        self.parser = self._find_parser()
        # The view brings each video's features to the model's shape. A blind run has none.
        self.view = self.inputs.plan_view(self.settings.data.frames) if self.inputs.sets else None
        self.manifest = self._make_manifest()
        self.task_class = self.spec.task_class(self.settings, self.manifest.features.values())
        self.resumed: Manifest | None = None  # the stored manifest, if this job resumes a run
        if not dry_run:
            self.resumed = resuming.find_run_to_resume(
                self.folder, self.spec, self.manifest, self.inputs
            )

    @property
    def train(self) -> Table:
        return self.data.learning_splits["train"]

    @property
    def val(self) -> Table:
        return self.data.learning_splits["val"]

    def _say(self, message: str) -> None:
        """Print once for the whole job, and not once for each process."""
        if self.world.is_main:
            say(message)

    def _announce(self, *, trains: bool) -> None:
        """Say what will be trained or scored, on which devices and into which folder."""
        request, world = self.request, self.world
        setting = self.settings.train.precision if trains else self.settings.eval.eval_precision
        precision = resolve_precision(setting, world.device.type)
        verb = "Training" if trains else "Scoring"
        model = f"{self.spec.name} blind" if request.blind else self.spec.name
        devices = f"{world.device.type} x{world.size}" if world.size > 1 else world.device.type
        self._say(
            f"{verb} {model} with preset {request.chosen_preset()} on {devices} ({precision}), "
            f"in {self.folder.path}."
        )
        if request.preset_version < self.spec.preset_version(request.chosen_preset()):
            self._say(
                f"This run keeps version {request.preset_version} of the preset, with which it or "
                "its parent began. For the newest version, choose another --run, without --init."
            )

    def _find_parser(self) -> Parser | None:
        """A lookup of the stored dependency parses, if the model reads them.

        If the user extracted the data set without parses, the model's use of them is turned off.
        """
        if not self.spec.reads_parses(self.settings):
            return None
        switch = f"model.{self.spec.parse_switch}"
        other_remedy = f", or train with --set {switch}=false"
        try:
            return stored_parser(self.store, self.dataset, self.data.splits.by_split, other_remedy)
        except MissingParses:
            if self.store.recipe("parses") and not parses.is_parsing_off(self.store, self.dataset):
                raise
        # The user chose to extract without parses, so turn off the setting that reads them.
        self.settings = self.spec.settings(None, self.settings.model_dump(), {switch: False})
        self.notes.append(f"{self.dataset} has no dependency parses, so the model uses none")
        return None

    def _make_manifest(self) -> Manifest:
        """Describe the requested run, for run.json. Resuming compares this with the stored one."""
        request, view, splits = self.request, self.view, self.data.splits
        recipes = dict(view.recipes) if view else {}
        if self.parser:
            recipes["parses"] = self.store.recipe("parses") or {}
        preset = self.spec.settings_at(request.chosen_preset(), request.preset_version)
        changed, ignored_notes = self.spec.effective_changes(
            preset, self.settings, reads_frames=bool(view and view.frames_set)
        )
        parent = None
        if self.parent:
            parent_weights = sha256(self.parent.weights_file)
            parent = Parent(run=self.parent.name, weights_sha256=parent_weights)
        fingerprints = [splits.fingerprints.get("train"), splits.fingerprints.get("val")]
        scored = {split: self.inputs.by_split[split].attributes for split in splits.scored}
        return Manifest(
            vqa_run_version=RUN_FORMAT,
            vqa_version=__version__,
            model=self.spec.name,
            dataset=self.dataset,
            blind=request.blind,
            preset=request.chosen_preset(),
            preset_version=request.preset_version,
            settings=self.settings.model_dump(mode="json"),
            recipes=recipes,
            shape=view.shape if view else None,
            feature_precision=self.inputs.feature_precision(),
            store=str(self.store.path.absolute()),
            # `dropped` holds the train and val records whose videos are missing.
            data=json_digest([*fingerprints, self.data.dropped]),
            scored={split: about["source"]["fingerprint"] for split, about in scored.items()},
            training_records=len(self.data.learning_splits.get("train", ())),
            notes=self.notes + ignored_notes,
            test_carved=any(split.startswith("test") for split in splits.plan.carved),
            inputs_unknown=False,
            code_changed=False,
            joins_by_time=True,
            records=scored[splits.scored[0]]["kind"],
            records_digest=json_digest(fingerprints),
            features=dict(view.sets) if view else {},
            pooled=view.pooled if view else None,
            changed=changed,
            parent=parent,
            code=self.spec.code,
            inputs=json_digest(self.inputs.training_stamps()),
        )

    def build(self) -> BuiltModel:
        """Make the task and its model, as they are before training starts or resumes."""
        task = self._make_task()
        self.manifest.notes += task.check_splits(self.inputs.by_split)
        self.manifest.facts = dict(task.protocol())
        if shared_count := self.data.splits.plan.kept_shared:
            self.manifest.facts |= {"shared_videos": "keep", "shared_video_count": shared_count}
        if self.world.is_main:
            self._print_data_summary(task.view)
        videos = self.inputs.reader(task.view, self.settings.job.cache_gb)
        if videos is not None:
            task.check_videos(self.inputs.videos(self.inputs.by_split), videos)
        torch.manual_seed(self.settings.train.seed)
        model = task.build_model()
        if isinstance(task, TrainableTask) and not self.resumed:
            task.initialise(model, self.train, videos)
            if self.parent:
                self._say(parents.copy_weights(self.parent, task, model))
        return BuiltModel(task, model, videos)

    def _make_task(self) -> AnyTask:
        """Restore the task from the run's folder if resuming, and otherwise create a new one."""
        view = FeatureView.of_run(self.resumed) if self.resumed else self.view
        context = TaskContext(
            settings=self.settings,
            view=view,
            parser=self.parser,
            device=self.world.device,
            parser_name=self.manifest.parser_name,
        )
        if self.resumed:
            return self.task_class.restore(context, self.folder)
        return self.task_class.create(context, self.data.learning_splits.get("train"), self.parent)

    def _print_data_summary(self, view: FeatureView | None) -> None:
        """Print the number of records in each split, the features, and the run's notes."""
        scored = {split: self.inputs.by_split[split] for split in self.data.splits.scored}
        tables = self.data.learning_splits | scored
        counts = ", ".join(f"{len(table):,} {split}" for split, table in tables.items())
        features = f", with {' and '.join(view.sets)}" if view else ""
        say(f"{self.dataset}: {counts}{features}.")
        for note in self.manifest.notes:
            warn(f"Note: {note}.")

    def make_loop(self, task: AnyTrainableTask, built: BuiltModel) -> TrainingLoop:
        """Make the training loop. `task` is `built.task`, once it is known to be trainable."""
        return TrainingLoop(
            self.world, task, built.model, self.folder, self.train, self.val, built.videos
        )

    def run(self) -> None:
        """Train unless the weights are already final, and then score the test splits."""
        built = self.build()
        priors = Priors.from_training_split(self.train) if self.data.learning_splits else None
        already_trained = self.resumed is not None and self.folder.trained
        if not already_trained:
            for table in self.data.learning_splits.values():
                # This caches what frozen networks compute, such as the encoded texts.
                built.task.precompute(table)
        busy = f"Another job is training {self.folder.path}. Choose another --run."
        lock = lock_folder(self.folder.path, busy) if self.world.is_main else nullcontext()
        with self.world.launched(), lock:
            if self.world.is_main:
                self._write_description(built.task, priors)
            if already_trained:
                self._say(f"{self.folder.path} is trained, so it only predicts.")
                training = self.folder.training()
            else:
                training = self._train(built)
            self._evaluate(built, training, priors)
        if self.world.is_main:
            self._print_result(training)

    def _write_description(self, task: AnyTask, priors: Priors | None) -> None:
        """Write the files that describe the run. run.json is last, as it holds their hashes."""
        folder, manifest = self.folder, self.manifest
        # The folder was examined before it was locked, and may have changed since.
        if folder.finished or resuming.has_progress(folder) != (self.resumed is not None):
            raise VqaError(f"Another job has just written {folder.path}. Run this again.")
        if self.resumed:
            manifest.inputs_unknown = self.resumed.inputs_unknown
            manifest.code_changed = self.resumed.code_changed
            manifest.joins_by_time = self.resumed.joins_by_time
            manifest.notes = list(dict.fromkeys([*self.resumed.notes, *manifest.notes]))
            # inputs.json may change below. A kill must not leave run.json with its old hash.
            if self.resumed.files.pop(folder.inputs_file.name, None):
                write_with_checksum(folder.manifest_file, self.resumed)

        inputs_record = {
            "stamps": self.inputs.stamps(self.inputs.by_split),
            "trained_on": sorted(self.data.seen.trained),
            "validated_on": sorted(self.data.seen.validated),
            "splits": asdict(self.data.splits.plan),
        }
        write_json(folder.inputs_file, inputs_record)
        write_text(folder.settings_file, tomli_w.dumps(manifest.settings))
        hashed_files = [*task.save(folder), folder.inputs_file]
        if priors is not None:
            write_json(folder.priors_file, asdict(priors))
            hashed_files.append(folder.priors_file)
        manifest.files = folder.hashes(hashed_files)
        write_with_checksum(folder.manifest_file, manifest)

    def _train(self, built: BuiltModel) -> Training:
        """Train, and save the final weights. Without training, they are the initial ones."""
        can_learn = any(parameter.requires_grad for parameter in built.model.parameters())
        if isinstance(built.task, TrainableTask) and can_learn:
            return self.make_loop(built.task, built).run()
        if self.world.is_main:
            save_weights(self.folder.weights_file, built.task, built.model, epoch=0)
        self.world.barrier()
        return Training(steps=0, epochs=0, best_epoch=0)

    def _evaluate(self, built: BuiltModel, training: Training, priors: Priors | None) -> None:
        """Mark the training as complete, and score the best weights on the test splits."""
        folder = self.folder
        load_weights(folder.weights_file, built.task, built.model.to(self.world.device))
        more_files = [folder.log_file] if folder.log_file.exists() else []
        if self.world.is_main:
            more_files += built.task.save_for_other_tools(built.model, folder)
            write_with_checksum(folder.training_file, training)
            folder.checkpoint_file.unlink(missing_ok=True)  # It is three times the weights' size.
        evaluator = Evaluator(
            world=self.world,
            task=built.task,
            model=built.model,
            model_hashes=(sha256(folder.weights_file), self.spec.code),
            priors=priors,
            inputs=self.inputs,
            videos=built.videos,
            folder=folder,
            validation=self.data.learning_splits.get("val"),
        )
        evaluator.run(self.data.splits.scored, training, more_files)

    def _print_result(self, training: Training) -> None:
        """Print the test scores, or only the validation score, and where the run is."""
        if self.request.hide_test:
            scores = ", ".join(f"{name} {value:.4f}" for name, value in training.validation.items())
            say(f"Validation: {scores or 'none'}. The test's scores are saved, and not shown.")
        else:
            say_scores(self.folder)
        if not training.steps:
            say(f"Finished {self.folder.path}.")
            return
        took = f"{format_duration(training.seconds)} of training, " if training.seconds else ""
        say(f"Finished {self.folder.path}: {took}best epoch {training.best_epoch}.")


def train(request: TrainingRequest) -> RunFolder:
    """Make the requested run, or finish it, and return its folder."""
    job = TrainingJob(request)
    if not job.folder.finished:
        job.run()
    elif job.world.is_main:
        job.folder.results()  # Reading the results refuses a run that is damaged.
        say(f"{job.folder.path} is already finished, and is left as it is. See `vqa report`.")
    return job.folder
