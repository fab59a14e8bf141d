import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_voxelwise import InputError
from napari_voxelwise.formats.scores import (
    WORDS,
    Score,
    names_of,
    read_scores,
    standing,
    write_scores,
)

CLEAN = "case,x,y,z,reader,score\na,1,2,3,Müller,4\na,1,2,4,Müller,reject\nb,0,0,0,e2,1\n"
EXPECTED = [
    Score("a", 1, 2, 3, "Müller", "imported", 0, 4),
    Score("a", 1, 2, 4, "Müller", "imported", 0, "reject"),
    Score("b", 0, 0, 0, "e2", "imported", 0, 1),
]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("tables") / "scores.csv"


def read(path, text, encoding="utf-8", **options):
    path.write_bytes(text.encode(encoding))
    return read_scores(path, **options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeffsep=;\n" + CLEAN.replace(",", ";").replace(";4\n", ";4,0\n"),
        "Prostate scores, 2nd round\n\n" + CLEAN.replace("\n", ",,\r\n,,,,,,,\r\n"),
        CLEAN.replace(",", "\t").replace("\n", "\r"),
        CLEAN.replace(",", " , ").replace("case", '"CASE"').replace("reject", "Rejected"),
        CLEAN.replace(",4\n", ",4 (possibly tumor)\n").replace(",1\n", ",No tumour\n"),
        CLEAN + "b,1,1,1,e2,\nb,1,1,2,e2,NA\ncase,x,y,z,reader,score\n",
        CLEAN.replace(",3,", ",3.00e+00,").replace(",4\n", ",4.00E+00\n"),
        CLEAN.replace("b,", "b,0,0,0,e2,5\nb,"),
    ],
)
def test_tables_as_people_save_them(path, text):
    assert read(path, text) == EXPECTED


def test_utf_16(path):
    assert read(path, CLEAN, "utf-16") == EXPECTED


def test_a_reversed_scale_leaves_words_alone(path):
    scores = read(path, CLEAN + "c,0,0,0,e2,tumour\n", reversed_scale=True)
    assert [score.score for score in scores] == [2, "reject", 5, 5]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (CLEAN.replace("reader", "who"), "no column named reader\\."),
        (CLEAN.replace("score", "score,score"), "two columns"),
        (CLEAN + "b,0,0,1,e2,6\n", "line 5: a score is 1 to 5.*'6'"),
        (CLEAN + "b,0,0,1,e2,3.5\n", "line 5"),
        (CLEAN + "b,0,0,1,e2,3,5\n", "more cells"),
        (CLEAN + "b,0,-1,1,e2,3\n", "y must be a whole number"),
        (CLEAN + ",0,1,1,e2,3\n", "case is missing"),
        (CLEAN + "b,0,0,1,e2,1 tumour\n", "reversed"),
        (CLEAN[:24], "no scores"),
    ],
)
def test_what_is_unclear_is_named(path, text, words):
    with pytest.raises(InputError, match=words):
        read(path, text)


NAMES = st.text('ab=@-,;"1', min_size=1, max_size=5)
INDEX = st.integers(0, 3)
MODES = st.sampled_from(["anatomy", "blinded", "automatic"])
SCORES = st.tuples(NAMES, INDEX, INDEX, INDEX, NAMES, MODES, INDEX, st.sampled_from(list(WORDS)))


@given(rows=st.lists(SCORES, min_size=1))
def test_written_scores_are_read_back(path, rows):
    scores = [Score(*row) for row in rows]
    write_scores(path, scores, overwrite=True)
    assert read_scores(path) == standing(scores)


@given(text=st.text('ab015,;."\n\r\0 ', max_size=60))
def test_any_text_gives_scores_or_a_message(path, text):
    with contextlib.suppress(InputError):
        assert all(score.score in WORDS for score in read(path, CLEAN[:24] + text))


def test_one_person_in_two_modes_is_two_readers():
    scores = [*EXPECTED, EXPECTED[2]._replace(mode="blinded")]
    assert list(names_of(score[4:6] for score in scores).values()) == [
        "Müller",
        "e2 (imported)",
        "e2 (blinded)",
    ]
