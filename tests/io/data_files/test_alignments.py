import pytest
from Bio import AlignIO

from boltzkit import read, read_alignment, write

SEQUENCES = ["AC-DE", "A-WDE"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.fasta", "\ufeff>>one x\r\nAC-\r\nDE\r\n\r\n>two\r\na.wde"),
        ("a.a2m", ">one\nACkk-DE\n>two\nA-..WDE\n"),
        ("a.a3m", ">one\nACkk-DE\n>two\nA-WDE\n"),
        ("a.sto", "# STOCKHOLM 1.0\none AC.\ntwo A-w\n#=GC RF xxx\n\none DE\ntwo DE\n//\n"),
    ],
)
def test_formats(load, name, text):
    assert load(text, name).tolist() == SEQUENCES
    assert load(text, name, ignore=[0, 4]).tolist() == ["C-D", "-WD"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.fa", ">x\nAC\n>y\nACD\n>z\nACD\n", "'x' on line 1 has 2 sites, where most have 3"),
        ("a.fa", ">x\nAC\n>y\n", "'y' on line 3 has 0"),
        ("a.fa", "AC\n>y\nAC\n", "Line 1 comes before"),
        ("a.fa", ">x\nA1\n", "Line 2 holds '1'"),
        ("a.fa", "", "no aligned residues"),
        ("a.sto", "x ACD\ny AC\nz ACD\n//\n", "'y' on line 2"),
        ("a.sto", "x ACD\n", "cut short"),
        ("a.sto", "x ACD\n//\nx ACD\n//\n", "Line 3 starts a second"),
    ],
)
def test_mistakes_are_named(load, name, text, message):
    with pytest.raises(ValueError, match=message):
        load(text, name)


@pytest.mark.parametrize("kind", ["fasta", "stockholm", "clustal"])
def test_agreement_with_biopython(tmp_path, kind):
    write(sequences := [s * 30 for s in SEQUENCES], path := tmp_path / f"a.{kind}")
    alignment = AlignIO.read(path, kind)
    assert [str(record.seq) for record in alignment] == sequences
    AlignIO.write(alignment, path, kind)
    assert read(path).tolist() == sequences


@pytest.fixture
def family(tmp_path):
    def family(text, name="a.a2m", *focus, **options):
        (path := tmp_path / name).write_text(text)
        return read_alignment(path, *focus, **options)

    return family


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "a.a3m",
            ">ss_pred\nCCHHH\n>ss_conf\n99871\n>q_consensus\nAxxDE\n>one\nAC-DE\n>two\nA-WkDE",
        ),
        ("a.a3m", "#5\t1\n>one\nAC-DE\n>two\nA-WkDE\n\0"),
        ("a.a3m", ">one\nAC-DE\n\0>two\nA-WkDE\0"),
        (
            "a.aln",
            "CLUSTAL W (1.83)\n\n\none  AC-\ntwo  A-W\n     *  \n\none  DE\ntwo  DE\n     **\n",
        ),
        ("a.clustal", "CLUSTAL O(1.2.4)\n\none  AC-DE\t4\ntwo  A-WDE\t4"),
        ("a.aln", ">one\nAC-DE\n>two\nA-WDE\n"),
        ("a.sto", "one AC.-DE\ntwo A-kWDE\n#=GC RF xx.xxx\n//\n"),
    ],
)
def test_other_programs_give_the_same_sites(family, name, text):
    found = family(text, name)
    assert (list(found), found.names) == (SEQUENCES, ["one", "two"])


def test_read_keeps_every_column_of_stockholm(load):
    text = "one AC.-DE\ntwo A-kWDE\n#=GC RF xx.xxx\n//\n"
    assert load(text, "a.sto").tolist() == ["AC--DE", "A-KWDE"]


def test_bare_lines_and_other_alphabets(load, family):
    assert load("AC-DE\r\n\r\nA-WDE", "a.aln").tolist() == SEQUENCES
    assert load(">a\n0112\n>b\n0+19\n", "a.fa").tolist() == ["0112", "0+19"]
    assert family(">a\n0112\n>b\n0+1?\n").alphabet.letters == "+012"
    assert family(">a\nHEC\n", alphabet="HEC-").alphabet.letters == "-CEH"
    assert family(">wt_consensus\nACD\n>b\nACE\n").names[0] == "wt_consensus"


def test_equally_wide_rows_are_read_on_the_columns_of_the_query(load):
    assert load(">q\nACDEF\n>a\n..DE.\n>b\n.c-EF\n", "a.a2m").tolist() == [
        "ACDEF",
        "--DE-",
        "-C-EF",
    ]
    assert load(">q\nAcDE.F\n>a\n.kDEy.\n", "a.a2m").tolist() == ["ADEF", "-DE-"]


@pytest.mark.parametrize(
    ("rows", "letters", "last"),
    [
        ("ACDEF ACXE*", "-ACDEFGHIKLMNPQRSTVWY", "ACXE*"),
        ("ACGU ACNT", "-ACGU", "ACNU"),
        ("ACGT ACNT", "-ACGT", "ACNT"),
    ],
)
def test_alphabets_are_whole(family, rows, letters, last):
    found = family(rows.replace(" ", "\n"), "a.aln")
    assert (found.alphabet.letters, found[-1]) == (letters, last)


NUMBERED = ">first/11-16 a note\nmACkDE\n>wt2/5-7\n.A-.WE\n>wt/21-24\n.-CyDE\n"


def test_residue_numbers_count_insertions_and_follow_the_focus(family, tmp_path):
    found = family(NUMBERED)
    assert (found.focus, found.numbers) == ("ACDE", [12, 13, 15, 16])
    found = family(NUMBERED, "a.a2m", "wt")
    assert (list(found), found.focus, found.numbers) == (["CDE", "-WE", "CDE"], "CDE", [21, 23, 24])
    assert family(NUMBERED, ignore=[1]).numbers == [12, 15, 16]
    assert family(">a/5-6\nA-C\n>b\nADC\n").numbers == [1, 2, 3]
    assert family(">a/8-11\nAkCD\n>b\nA.C-\n", "a.fa", "b").numbers == [1, 2]
    assert family("a/8-11 AkCD\nb A.C-\n#=GC RF x.xx\n//\n", "a.sto").numbers == [8, 10, 11]
    write(found[1:], tmp_path / "b.fa")
    assert (tmp_path / "b.fa").read_text() == ">wt2/5-7\n-WE\n>wt/21-24\nCDE\n"
    with pytest.warns(UserWarning, match="3 residues, which does not fit its range"):
        family(">a/5-9\nACD\n")


@pytest.mark.parametrize(
    ("name", "text", "options", "message"),
    [
        ("a.sto", "x AC\ny AC\nx DE\ny DE\n//\n", {}, "Line 3 names 'x' a second time"),
        ("a.sto", "x AC\n#=GC RF x\n//\n", {}, "RF' line has 1 columns"),
        ("a.fa", ">x\nACD 3\n>y\nACE 3\n", {}, "Line 2 has a position"),
        ("a.aln", "CLUSTAL\n\nx AC\ny A\n", {}, "not a readable Clustal"),
        ("a.a2m", NUMBERED, {"focus": "w"}, "several sequences: 'wt2/5-7', 'wt/21-24'"),
        ("a.a2m", NUMBERED, {"focus": "z"}, "No sequence is named 'z'"),
        ("a.a2m", NUMBERED, {"alphabet": "rna"}, "hold 'E', which the alphabet"),
        ("a.csv", "a,b\n1,2\n", {}, "no alignment"),
    ],
)
def test_mistakes_in_families_are_named(family, name, text, options, message):
    with pytest.raises(ValueError, match=message):
        family(text, name, **options)
