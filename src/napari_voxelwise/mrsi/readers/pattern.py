"""The classifiers as readers of a study."""

import numpy as np

from napari_voxelwise import __version__
from napari_voxelwise.formats.scores import REJECT_CODE
from napari_voxelwise.geometry import Array
from napari_voxelwise.mrsi.agreement.measures import whole_scores
from napari_voxelwise.mrsi.readers.classifiers import Example, Model, predict, train
from napari_voxelwise.mrsi.readers.features import Features, patterns_of
from napari_voxelwise.mrsi.readers.options import SIMULATED, Options, Result
from napari_voxelwise.mrsi.readers.training import (
    Teaching,
    acquisition_of,
    protocol_name,
    simulated_examples,
)
from napari_voxelwise.mrsi.study import Study
from napari_voxelwise.progress import Progress, part

FEWEST_OF_EACH = 10
KINDS = ("pattern", "context")


class Classifiers:
    """Reads a study by pattern or by context. What the two share is worked out once."""

    def __init__(self, study: Study, teaching: Teaching, options: Options) -> None:
        self._study, self._teaching, self._options = study, teaching, options
        self._features: dict[str, Features] = {}
        self._protocols: dict[str, str] = {}

    def read(self, kind: str, progress: Progress) -> Result:
        self._load(part(progress, 0, 0.2))
        progress = part(progress, 0.2, 1)
        if not self._options.simulated and self._can_learn():
            models, label = self._learn(kind, progress), ""
            summary = f"Model {self._teaching.describe()}."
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
        maps = {case: _maps(models[case], features) for case, features in self._features.items()}
        return Result(maps, summary, {}, label)

    def _load(self, progress: Progress) -> None:
        for number, (name, case) in enumerate(self._study.cases.items()):
            if name not in self._features:
                progress(number / len(self._study.cases), "Reading spectra")
                patterns = patterns_of(
                    self._study.spectra(name), case.pool, case.gland, case.affine
                )
                self._features[name] = Features(patterns)
                self._protocols[name] = protocol_name(self._study.case(name))

    def _can_learn(self) -> bool:
        counts = {}
        for case, lesson in self._teaching.lessons.items():
            scores = lesson.score[self._study.cases[case].pool]
            counts[case] = np.array([(scores < 2.5).sum(), (scores > 3.5).sum()])
        return all(
            np.min(sum(counts[case] for case in taught)) >= FEWEST_OF_EACH
            for taught, _ in self._teaching.folds(list(self._features))
        )

    def _learn(self, kind: str, progress: Progress) -> dict[str, Model]:
        examples = {}
        for case, lesson in self._teaching.lessons.items():
            pool = self._study.cases[case].pool
            tumour = (lesson.score[pool] - 1) / 4
            examples[case] = Example(self._features[case], tumour, lesson.usable[pool])
        models: dict[str, Model] = {}
        numbers: dict[str, Array] = {}
        folds = list(self._teaching.folds(list(self._features)))
        for number, (taught, pupils) in enumerate(folds):
            progress(number / len(folds), "Learning from the scores")
            model = train([examples[case] for case in taught], kind == "context")
            models |= dict.fromkeys(pupils, model)
            numbers |= {f"{number}/{name}": values for name, values in model.items()}
        about = [{"trained_on": taught, "scores": pupils} for taught, pupils in folds]
        self._study.add_model(kind, numbers, {"version": __version__, "folds": about})
        return models

    def _simulate(self, kind: str, progress: Progress) -> dict[str, Model]:
        first_cases = {protocol: case for case, protocol in reversed(self._protocols.items())}
        models = {}
        for number, (protocol, case) in enumerate(first_cases.items()):
            step = part(progress, number / len(first_cases), (number + 1) / len(first_cases))
            models[protocol] = self._simulated_model(kind, protocol, case, step)
        return {case: models[protocol] for case, protocol in self._protocols.items()}

    def _simulated_model(self, kind: str, protocol: str, case: str, progress: Progress) -> Model:
        """Both kinds are trained at once, and kept in the study."""
        names = {each: f"{each}, {SIMULATED}, {protocol}" for each in KINDS}
        stored = self._study.model(names[kind])
        if stored and stored[0].settings.get("version") == __version__:
            return stored[1]
        acquisition = acquisition_of(self._study.case(case))
        examples = simulated_examples(
            acquisition,
            self._options.threads,
            lambda fraction, _: progress(0.9 * fraction, "Simulating patients to learn from"),
        )
        models = {}
        for each, name in names.items():
            progress(0.95, "Learning from the simulation")
            models[each] = train(examples, each == "context")
            settings = {"version": __version__, **acquisition._asdict()}
            self._study.add_model(name, models[each], settings, SIMULATED)
        return models[kind]


def _maps(model: Model, features: Features) -> dict[str, Array]:
    tumour, quality, kept = predict(model, features)
    reason = np.where(features.faint, "too little signal", "artefact or unfamiliar shape")
    rows: dict[str, Array] = {
        # The models learn (score - 1) / 4, so this is the score to expect of the teachers.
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
