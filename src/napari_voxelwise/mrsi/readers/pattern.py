"""The classifiers as readers of a study."""

from functools import partial
from operator import call

import numpy as np

from napari_voxelwise.formats.scores import REJECT_CODE, whole_scores
from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.preprocessing import preprocess
from napari_voxelwise.mrsi.readers.classifiers import (
    Example,
    Model,
    predict,
    train_quality,
    train_tumour,
)
from napari_voxelwise.mrsi.readers.features import Features, patterns_of
from napari_voxelwise.mrsi.readers.fits import by_case
from napari_voxelwise.mrsi.readers.options import SIMULATED, Options, Result
from napari_voxelwise.mrsi.readers.simulated import (
    acquisition_of,
    protocol_name,
    simulated_examples,
)
from napari_voxelwise.mrsi.readers.training import TrainingLabels
from napari_voxelwise.mrsi.study import Study
from napari_voxelwise.mrsi.study.records import MADE_BY
from napari_voxelwise.parallel import Pool
from napari_voxelwise.progress import Progress, part

FEWEST_OF_EACH = 10
SAME_SHAPE = 0.5  # the largest difference between two citrates, over the size of one
KINDS = ("pattern", "context")


class Classifiers:
    """Reads a study by pattern or by context. What the two share is worked out once."""

    def __init__(self, study: Study, labels: TrainingLabels, options: Options) -> None:
        self._study, self._labels, self._options = study, labels, options
        self._features: dict[str, Features] = {}
        self._protocols: dict[str, str] = {}
        self._examples: dict[str, Example] = {}
        self._qualities: dict[tuple[str, ...], Model] = {}

    def read(self, kind: str, progress: Progress) -> Result:
        self._load(part(progress, 0, 0.2))
        progress = part(progress, 0.2, 1)
        if not self._options.simulated and self._can_learn():
            models, label = self._learn(kind, progress), ""
            summary = f"Model {self._labels.describe()}."
            if len(set(self._protocols.values())) > 1:
                summary += " The cases' protocols differ, yet one model serves them all."
        else:
            models, label = self._simulate(kind, progress), SIMULATED
            summary = "Trained on simulated patients with this study's field and timing."
            if not self._options.simulated:
                summary += (
                    f" Learning from people needs {FEWEST_OF_EACH} low and {FEWEST_OF_EACH} high "
                    "scores besides those of any one patient."
                )
        with Pool(self._options.threads) as pool:
            found = pool.map(lambda case: _maps(models[case], self._features[case]), list(models))
        maps = dict(zip(models, found, strict=True))
        for name, case in self._study.cases.items():
            maps.setdefault(name, {"score": np.zeros(case.shape, np.int8)})
        return Result(maps, summary, {}, label)

    def _load(self, progress: Progress) -> None:
        def features(name: str, threads: int, step: Progress) -> Features:
            step(0, "Reading spectra")
            case, spectra = study.cases[name], study.spectra(name)
            if spectra.borrowed is None:  # stored before cases were referenced
                spectra = preprocess(study.case(name), threads, step, study.basis(name))
            return Features(patterns_of(spectra, case.pool, case.gland, case.affine))

        study, threads = self._study, self._options.threads
        if not self._features:
            names = [name for name in study.cases if study.verdict(name).prostate]
            self._features = by_case(features, study, names, threads, progress)
            self._protocols = {name: protocol_name(study.acquisition(name)) for name in names}

    def _can_learn(self) -> bool:
        counts = {}
        for case, given in self._labels.by_case.items():
            scores = given.score[self._study.cases[case].pool]
            counts[case] = np.array([(scores < 2.5).sum(), (scores > 3.5).sum()])
        return bool(counts) and all(
            np.min(sum(counts[case] for case in training)) >= FEWEST_OF_EACH
            for training, _ in self._labels.folds(list(self._features))
        )

    def _learn(self, kind: str, progress: Progress) -> dict[str, Model]:
        for case, given in self._labels.by_case.items():
            pool = self._study.cases[case].pool
            example = Example(self._features[case], (given.score[pool] - 1) / 4, given.usable[pool])
            self._examples.setdefault(case, example)

        def learn(cases: tuple[str, ...]) -> Model:
            examples = [self._examples[case] for case in cases]
            if cases not in self._qualities:
                self._qualities[cases] = train_quality(examples)
            return self._qualities[cases] | train_tumour(examples, kind == "context")

        models: dict[str, Model] = {}
        numbers: dict[str, Array] = {}
        folds = list(self._labels.folds(list(self._features)))
        with Pool(self._options.threads) as threads:
            groups = [tuple(training) for training, _ in folds]
            trained = threads.map(learn, groups, progress, "Learning from the scores")
        for number, ((_, held_out), model) in enumerate(zip(folds, trained, strict=True)):
            models |= dict.fromkeys(held_out, model)
            numbers |= {f"{number}/{name}": values for name, values in model.items()}
        about = [{"trained_on": training, "scores": held_out} for training, held_out in folds]
        self._study.add_model(kind, numbers, MADE_BY | {"folds": about})
        return models

    def _simulate(self, kind: str, progress: Progress) -> dict[str, Model]:
        groups = self._groups()
        models: dict[str, Model] = {}
        for number, (protocol, cases) in enumerate(groups.items()):
            step = part(progress, number / len(groups), (number + 1) / len(groups))
            models |= dict.fromkeys(cases, self._simulated_model(kind, protocol, cases[0], step))
        return models

    def _groups(self) -> dict[str, list[str]]:
        """Cases that one simulation can serve, led by one whose citrate shows its shape."""

        def alike(case: str, leader: str) -> bool:
            one, other = (self._study.basis(name) for name in (case, leader))
            distance = np.linalg.norm(np.subtract(one.citrate, other.citrate))
            same = one.assumed or distance < SAME_SHAPE * np.linalg.norm(other.citrate)
            return bool(same) and self._protocols[case] == self._protocols[leader]

        groups: dict[str, list[str]] = {}
        for case in sorted(self._protocols, key=lambda name: self._study.basis(name).assumed):
            name = self._protocols[case]
            own = f"{name}, as {case}" if name in groups else name
            found = next((key for key, cases in groups.items() if alike(case, cases[0])), own)
            groups.setdefault(found, []).append(case)
        return groups

    def _simulated_model(self, kind: str, protocol: str, case: str, progress: Progress) -> Model:
        """Both kinds are trained at once, and kept in the study."""
        names = {each: f"{each}, {SIMULATED}, {protocol}" for each in KINDS}
        stored, basis = self._study.model(names[kind]), self._study.basis(case)
        settings = stored[0].settings if stored else {}
        if stored and stored[0].is_current and np.allclose(settings["citrate"], basis.citrate):
            return stored[1]
        acquisition = acquisition_of(self._study.acquisition(case), basis)
        examples = simulated_examples(acquisition, self._options.threads, part(progress, 0, 0.9))
        parts = [partial(train_quality, examples)]
        parts += [partial(train_tumour, examples, each == "context") for each in KINDS]
        with Pool(self._options.threads) as pool:
            step, message = part(progress, 0.9, 1), "Learning from the simulation"
            quality, *own = pool.map(call, parts, step, message)
        models = {each: quality | model for each, model in zip(KINDS, own, strict=True)}
        for each, name in names.items():
            self._study.add_model(name, models[each], MADE_BY | acquisition._asdict(), SIMULATED)
        return models[kind]


def _maps(model: Model, features: Features) -> dict[str, Array]:
    tumour, quality, kept = predict(model, features)
    reason = np.where(features.faint, "too little signal", "artefact or unfamiliar shape")
    rows: dict[str, Array] = {
        # The models learn (score - 1) / 4, so this is the score to expect of the people.
        "score": np.where(kept, whole_scores(1 + 4 * tumour), REJECT_CODE).astype(np.int8),
        "probability": np.where(kept, tumour, np.nan).astype(np.float32),
        "quality": quality.astype(np.float32),
        "reason": np.where(kept, "", reason),
    }
    mask, maps = features.patterns.mask, {}
    for name, row in rows.items():
        maps[name] = np.zeros(mask.shape, row.dtype)
        if row.dtype.kind == "f":
            maps[name][:] = np.nan
        maps[name][mask] = row
    return maps
