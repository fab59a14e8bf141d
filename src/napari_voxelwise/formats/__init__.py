"""One module a file format: files in, plain objects out, and back."""

import importlib.util
import sys
from contextlib import suppress


def _import_gdcm_safely() -> None:
    """python-gdcm takes anything named `dl` for a module of Python 2, and then fails to import.

    A folder of that name beside a script is enough. pydicom, and through it nibabel, import gdcm.
    """
    if "gdcm" in sys.modules or not ("dl" in sys.modules or importlib.util.find_spec("dl")):
        return
    own = sys.modules.pop("dl", None)
    sys.modules["dl"] = None  # type: ignore[assignment]
    try:
        with suppress(ImportError):
            import gdcm  # noqa: F401
    finally:
        del sys.modules["dl"]
        if own:
            sys.modules["dl"] = own


_import_gdcm_safely()
