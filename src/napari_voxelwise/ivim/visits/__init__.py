"""Two visits of one patient: where the ROIs lie in the second, and what has changed in them."""

from napari_voxelwise.ivim.visits.change import (
    COLUMNS,
    CannotCompare,
    Change,
    ChangeRow,
    RegistrationFailed,
    compare_visits,
)
from napari_voxelwise.ivim.visits.registration import VisitRegistration, register_visits

__all__ = [
    "COLUMNS",
    "CannotCompare",
    "Change",
    "ChangeRow",
    "RegistrationFailed",
    "VisitRegistration",
    "compare_visits",
    "register_visits",
]
