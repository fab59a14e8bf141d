"""What is asked before Stan runs: whether to install it, and whether to wait for it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from qtpy.QtCore import QObject

from napari_voxelwise import ivim
from napari_voxelwise.geometry import Array
from napari_voxelwise.gui.fitting.desk import Desk
from napari_voxelwise.gui.fitting.state import Request
from napari_voxelwise.ivim import stan

Action = Callable[[], object]
BUILT_IN = "Use built-in engine"
MISSING = (
    "Stan needs CmdStan, a free program that is not installed yet. It is a download that takes "
    "about 1 GB of disk and a few minutes. In a terminal: voxelwise install-stan"
)


class StanPrompts(QObject):
    def __init__(self, desk: Desk) -> None:
        super().__init__(desk.jobs)
        self._desk = desk
        self._engine = desk.state.engine
        self._accepted_seconds = 0.0
        desk.state.choices_changed.connect(self._engine_chosen)

    def before(
        self, requests: Sequence[Request], mask: Callable[[], Any], start: Action, again: Action
    ) -> None:
        """Call `start`, unless Stan raises a question. Its answer calls `again` to begin anew.

        `mask()` gives the voxels to fit, or None for the whole body; it is called in a worker.
        """
        accepted, self._accepted_seconds = self._accepted_seconds, 0.0
        on_stan = [request for request in requests if request.engine == "stan"]
        if on_stan:
            done = partial(self._estimated, accepted, start, again)
            self._desk.start(lambda _: _estimate(on_stan, mask()), done, "Preparing Stan")
        else:
            start()

    def _estimated(
        self, accepted: float, start: Action, again: Action, found: tuple[int, float] | None
    ) -> None:
        if found is None:
            self._offer_install(again)
            return
        voxels, seconds = found
        if seconds <= max(stan.LONG_SECONDS, accepted):
            start()
            return
        self._desk.offer.make(
            f"Stan will take {stan.in_words(seconds)} for {voxels:,} voxel{'s' * (voxels != 1)}. "
            "The built-in engine fits the same model far faster.",
            {
                "Run Stan": partial(self._accept, seconds, again),
                BUILT_IN: partial(self._use_built_in, again),
                "Cancel": None,
            },
        )

    def _accept(self, seconds: float, again: Action) -> None:
        self._accepted_seconds = seconds
        again()

    def _use_built_in(self, again: Action) -> None:
        self._desk.state.choose(engine="native")
        again()

    def _engine_chosen(self) -> None:
        before, self._engine = self._engine, self._desk.state.engine
        if self._engine != before:
            if BUILT_IN in self._desk.offer.buttons:
                self._desk.offer.withdraw()
            if self._engine == "stan" and not stan.is_installed():
                self._offer_install(lambda: None)

    def _offer_install(self, again: Action) -> None:
        def installed(cmdstan: Any) -> None:
            self._desk.message.inform(f"CmdStan {cmdstan.version} is installed.")
            again()

        install = partial(self._desk.start, stan.install, installed, "Installing CmdStan")
        self._desk.offer.make(
            MISSING, {"Install CmdStan": install, BUILT_IN: partial(self._use_built_in, again)}
        )


def _estimate(requests: Sequence[Request], mask: Array | None) -> tuple[int, float] | None:
    """The voxels and the seconds, or None without CmdStan."""
    voxels = int(np.count_nonzero(ivim.body_mask(requests[0].series) if mask is None else mask))
    try:
        return voxels, sum(stan.estimate_seconds(each.settings, voxels) for each in requests)
    except stan.StanMissing:
        return None
