"""What the names of files and folders say: whose they are, of which visit, and what they mark."""

import re
import unicodedata
from typing import NamedTuple

from napari_voxelwise.formats.detect.kinds import MASK_WORD
from napari_voxelwise.formats.detect.rois import ANATOMY

WORD = re.compile(r"[^\W_]+")
SERIES_WORDS = {"dwi", "ivim", "diffusion"}
OTHER_CONTRASTS = re.compile("t[12]w?|adc|dce|dsc|asl|bold|fmri|dixon|flair|ct|pet")
VISIT = re.compile(
    r"(?<![^\W_])(?:"
    r"(?:v|visit|ses|session|tp|timepoint|day|week|wk|month|cycle|fu|follow[\W_]?up)[\W_]?\d+"
    r"|ses-[^\W_]+|(?:pre|post)(?:op|rt|tx|treatment)?|baseline|before|after|follow[\W_]?up|fu"
    r"|retest|rescan|(?:19|20)\d\d[\W_]?[01]\d[\W_]?[0-3]\d"
    r")(?![^\W_])",
    re.IGNORECASE,
)
# Beside `ANATOMY`. No personal name belongs here: these words pass into the results.
REGION_WORDS = """
    abdomen abscess adenoma adipose adrenal afs air all anterior aorta apex area artery axilla
    background base benign bilateral bone border boundary bowel capsule caudate cavity cbd center
    central centre cerebellum cervical chest colon column contour contralateral control core
    cortical cranial cystic cz deep disc disk distal dorsal duct duodenum edema edge endometrium
    enhancement enhancing esophagus external eye fat femur fetal fetus fibroid fibrosis fitted
    fluid focus foetal frontal gallbladder glioma gluteus graft gray grey hcc head heart
    hemisphere hepatic high hippocampus iliac index infarct inferior inner internal ipsilateral
    itv label larynx lateral ln lobe low lower lt lumbar lymph lymphoma malignant margin mask mass
    maternal matter medial meningioma met metastases metastasis mid middle myocardium myometrium
    nasopharynx nawm neck necrosis necrotic nerve nodal nodule non nucleus occipital oedema
    oesophagus outer outline ovary parenchyma parietal pelvic pelvis penumbra peri peripheral
    peritumoral pharynx pole portal posterior primary proximal psoas putamen reader rectal
    reference region renal rim roi rt sacrum scar secondary seg segment segmentation seminal skin
    slice solid spinal spine stem stomach stroma sublingual submandibular superficial superior
    tail target temporal testis thalamus tissue tongue total transition transitional tumoral
    tumoural upper vein ventral ventricle vertebra vesicle vessel viable vial voi volume wall
    water white whole zone
"""
REGION = re.compile(f"({ANATOMY.pattern}|{'|'.join(REGION_WORDS.split())})s?")


class Name(NamedTuple):
    """A name taken apart. The patient's words come before any that tells of a visit or a series."""

    patient: tuple[str, ...]
    others: tuple[str, ...]
    visits: frozenset[str]

    @classmethod
    def of(cls, name: str) -> "Name":
        parts: list[list[str]] = [[]]
        for word in words(VISIT.sub(" dwi ", name)):
            if word in SERIES_WORDS:
                parts.append([])
            else:
                parts[-1].append(word)
        patient, *others = [part for part in parts if part] or [[]]
        return cls(tuple(patient), tuple(w for part in others for w in part), visits_in(name))


def words(name: str) -> list[str]:
    return WORD.findall(unicodedata.normalize("NFC", name).lower())


def visits_in(name: str) -> frozenset[str]:
    """The words that tell of a visit, spelt alike: "Visit_02" gives "visit2"."""
    found = ("".join(words(each)) for each in VISIT.findall(name))
    return frozenset(re.sub(r"(?<=[a-z])0+(?=\d)", "", each) for each in found)


def is_region_word(word: str) -> bool:
    word = word.rstrip("0123456789")
    return bool(REGION.fullmatch(word) or MASK_WORD.fullmatch(word))


def says_mask(name: str) -> bool:
    """Whether it has a word such as "mask", or names an organ and nothing else."""
    letters = re.findall("[a-z]+", VISIT.sub(" ", name).lower())
    organs = (
        ANATOMY.fullmatch(each.removesuffix("s")) or ANATOMY.fullmatch(each) for each in letters
    )
    return bool(MASK_WORD.search(name.lower()) or (letters and all(organs)))


def is_mask_folder(name: str) -> bool:
    own = words(name)
    return any(map(MASK_WORD.fullmatch, own)) and all(map(is_region_word, own))
