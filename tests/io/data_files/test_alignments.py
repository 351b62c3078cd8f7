import pytest
from Bio import AlignIO

from boltzkit.io.data_files import read, write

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


@pytest.mark.parametrize("kind", ["fasta", "stockholm"])
def test_agreement_with_biopython(tmp_path, kind):
    write(sequences := [s * 30 for s in SEQUENCES], path := tmp_path / f"a.{kind}")
    alignment = AlignIO.read(path, kind)
    assert [str(record.seq) for record in alignment] == sequences
    AlignIO.write(alignment, path, kind)
    assert read(path).tolist() == sequences
