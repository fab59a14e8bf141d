"""Changes to a running study. Each is an event, so it is on record and merges in any order.

Of two events that contradict each other, the later by the machines' clocks stands.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_voxelwise.errors import InputError
from napari_voxelwise.formats import scores as scale
from napari_voxelwise.formats.common.files import PathLike
from napari_voxelwise.geometry import Array, Image
from napari_voxelwise.mrsi.study import order, placement
from napari_voxelwise.mrsi.study.cases import pool_of
from napari_voxelwise.mrsi.study.events import Kind
from napari_voxelwise.mrsi.study.store import Store

# A fixed list, as free text could name the patient.
REASONS = {
    "quality": "poor data quality",
    "ineligible": "not eligible",
    "consent": "consent withdrawn",
    "duplicate": "patient already in the study",
    "other": "other reason",
}
HISTOLOGY = "histology"


class Amendable(Store):
    """The part of `Study` that amends it."""

    def exclude_case(self, name: str, reason: str = "other") -> None:
        """Take a case out of every reading and result. Its scores stay in the history."""
        if reason not in REASONS:
            raise InputError(f"The reason is one of {', '.join(REASONS)}, not “{reason}”.")
        if list(self.cases) == [name]:
            raise InputError(f"{name} is the study's only case, so it cannot be excluded.")
        self._amend(Kind.EXCLUSION, f"excluded {name}: {REASONS[reason]}", name, reason=reason)

    def include_case(self, name: str) -> None:
        """Bring an excluded case back, with its scores."""
        if self.info(name).name in self.cases:
            raise InputError(f"{name} is not excluded.")
        self._amend(Kind.EXCLUSION, f"included {name} again", name, reason="")

    def replace_t2(self, name: str, t2: PathLike | Image | None) -> None:
        """Give a case another T2 image or, with None, none."""
        from napari_voxelwise.mrsi.loading import with_anatomy

        image = with_anatomy(replace(self.case(name), t2=None), t2).t2
        arrays = vars(image) if image else {}
        self._amend(Kind.T2, f"{'replaced' if image else 'removed'} the T2 of {name}", name, arrays)

    def replace_gland(self, name: str, gland: PathLike | Image | None) -> None:
        """Give a case another gland mask or, with None, none. No score is lost."""
        from napari_voxelwise.mrsi.loading import with_anatomy

        case = with_anatomy(replace(self.case(name), gland=None), gland=gland)
        arrays = {"pool": pool_of(case, self.spectra(name))}
        if case.gland is not None:
            arrays["gland"] = case.gland
        done = "removed" if gland is None else "replaced"
        self._amend(Kind.GLAND, f"{done} the gland mask of {name}", name, arrays)

    def add_underlays(self, name: str, maps: placement.MapSources) -> list[str]:
        """Give a case diffusion maps, in place of those of the same names, and return the names.

        `maps` is the folder of a fit's results, or a file or image for each of some `UNDERLAYS`.
        """
        images = placement.diffusion_maps(maps, self.info(name))
        with self.database.transaction():
            for key, image in images.items():
                details = {"case": self.case_id(name), "name": key}
                what = f"added a map of {key} to {name}"
                self.add_event(Kind.UNDERLAY, what, details, vars(image))
        self.refresh()
        return list(images)

    def remove_underlays(self, name: str) -> None:
        """Take all diffusion maps from a case, as when they were another patient's."""
        if not (keys := list(self.amendments(Kind.UNDERLAY, self.info(name).name))):
            raise InputError(f"{name} has no diffusion maps.")
        with self.database.transaction():
            for key in keys:
                details = {"case": self.case_id(name), "name": key, "removed": True}
                self.add_event(Kind.UNDERLAY, f"removed the map of {key} from {name}", details)
        self.refresh()

    def remove_reference(self, case: str, name: str = HISTOLOGY) -> None:
        """Make a case unknown to a reference standard."""
        known = self.amendments(Kind.REFERENCE, self.info(case).name)
        if (name := scale.known_spelling(name, known)) not in known:
            raise InputError(f"{case} has no reference standard named “{name}”.")
        what = f"removed the reference standard “{name}” of {case}"
        self._amend(Kind.REFERENCE, what, case, name=name, removed=True)

    def add_reference_mask(
        self, case: str, mask: PathLike | Image | None, name: str = HISTOLOGY
    ) -> None:
        """A case's reference standard from a mask of its tumours; None or an empty one if none."""
        self._add_reference(name, {case: placement.tumour_codes(mask, self.info(case))})

    def import_reference(
        self, path: PathLike, name: str = HISTOLOGY, reversed_scale: bool = False
    ) -> list[str]:
        """A reference standard from a table, for the cases that it lists, which are returned.

        Voxels that it does not list are unknown.
        """
        maps: dict[str, Array] = {}
        for score in self.placed(scale.read_reference(path, name, reversed_scale), Path(path).name):
            if score.case not in maps:
                maps[score.case] = np.zeros(self.info(score.case).shape, np.int8)
            maps[score.case][score[1:4]] = score.score if isinstance(score.score, int) else 0
        self._add_reference(name, maps)
        return list(maps)

    def _add_reference(self, name: str, maps: Mapping[str, Array]) -> None:
        name = scale.known_spelling(scale.checked_name(name), self.references())
        if self.roster.keys_of(name) or name in self.runs():
            raise InputError(f"{name} is a reader. Give the reference standard another name.")
        with self.database.transaction():
            for case, codes in maps.items():
                # The sentence is the same with or without tumour, as readers can see it.
                what = f"set the reference standard “{name}” of {case}"
                details = {"case": self.case_id(case), "name": name}
                self.add_event(Kind.REFERENCE, what, details, {"score": codes})
        self.refresh()

    def rename_reader(self, old: str, new: str) -> None:
        """Rename a person in every score, also in those that are merged in later.

        If `new` is another reader, the two are joined for good: of two scores for one item the
        later stands, and the history keeps both.
        """
        old, new = self._person(old), scale.checked_name(new)
        target = self.roster.spelling(new)
        keys = self.roster.keys_of(old)
        if self.is_reference(new):
            raise InputError(f"{new} is a reference standard. Give the reader another name.")
        if target == old or not self.roster.keys_of(target):
            self._amend(Kind.RENAMING, f"renamed {old} to {new}", readers=keys, name=new)
            return
        for name in {old, target}.intersection(self.withdrawn):
            raise InputError(f"{name} is withdrawn. Reinstate that reader before joining.")
        keys = self.roster.keys_of(target) + keys
        self._amend(Kind.JOINING, f"joined {old} to {target}", readers=keys)

    def withdraw_reader(self, name: str) -> None:
        """Take a person's scores out of every result. They stay in the history."""
        name = self._person(name)
        keys = self.roster.keys_of(name)
        self._amend(Kind.WITHDRAWAL, f"withdrew {name}", readers=keys, withdrawn=True)

    def reinstate_reader(self, name: str) -> None:
        if (name := self._person(name)) not in self.withdrawn:
            raise InputError(f"{name} is not withdrawn.")
        keys = self.roster.keys_of(name)
        self._amend(Kind.WITHDRAWAL, f"reinstated {name}", readers=keys, withdrawn=False)

    @property
    def protocol(self) -> order.Plan | None:
        """The plan that is fixed for all blinded readings, if any."""
        return order.protocol(self)

    def fix_protocol(self, plan: order.Plan) -> list[str]:
        """Draw the spectra and repeats for every blinded reading that begins from now on.

        Returns the readers who had begun with another plan, which they keep.
        """
        plan = order.fix_protocol(self, plan)
        return [reader for reader, begun in order.plans(self).items() if begun != plan]

    def _person(self, typed: str) -> str:
        if not self.roster.keys_of(name := self.reader_name(typed)):
            known = ", ".join(self.roster.names) or "nobody yet"
            raise InputError(
                f"No person named “{name}” reads in this study. Those who do: {known}."
            )
        return name

    def _amend(
        self,
        kind: Kind,
        what: str,
        case: str | None = None,
        arrays: Mapping[str, Array] | None = None,
        **details: Any,
    ) -> None:
        if case is not None:
            details["case"] = self.case_id(case)
        self.add_event(kind, what, details, arrays)
        self.refresh()
