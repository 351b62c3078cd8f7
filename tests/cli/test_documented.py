"""Every `boltzkit` command in the README and the docs runs, on small files of the kinds named."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from boltzkit import cli

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```sh\n(.*?)^```", re.DOTALL | re.MULTILINE)
COMMANDS = {
    page.name: [
        shlex.split(line, comments=True)[1:]
        for block in BLOCK.findall(page.read_text("utf-8"))
        for line in block.splitlines()
        if line.startswith("boltzkit ")
    ]
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
}
RESIDUES = {"M": "MET", "S": "SER", "T": "THR", "F": "PHE", "K": "LYS", "V": "VAL", "L": "LEU"}
WILD_TYPE = "MSTFKVLL"  # residues 69 to 76


def write_inputs():
    rng = np.random.default_rng(0)
    species = rng.choice(["Adelie", "Gentoo"], 60)
    mass = np.where(species == "Gentoo", 5000.0, 3700.0) + rng.integers(-300, 300, 60)
    mass[::9] = np.nan
    pd.DataFrame({"species": species, "mass": mass}).to_csv("penguins.csv", index=False)
    rows = np.where(rng.random((40, 8)) < 0.7, list(WILD_TYPE), rng.choice(list("ADEKR"), (40, 8)))
    text = f">wild/69-76\n{WILD_TYPE}\n" + "".join(
        f">row{i}\n{''.join(row)}\n" for i, row in enumerate(rows)
    )
    for name in ("family.a2m", "family.fasta"):
        Path(name).write_text(text)
    Path("scan.csv").write_text("mutant,fitness\nS70A,0.1\nK73R,0.5\n")
    atoms = [
        f"ATOM  {i + 1:5}  CB  {RESIDUES[letter]} A{69 + i:4}    {3.0 * i:8.3f}{0:8.3f}{0:8.3f}"
        "  1.00  0.00           C\n"
        for i, letter in enumerate(WILD_TYPE)
    ]
    Path("1btl.pdb").write_text("".join(atoms) + "END\n")


@pytest.mark.parametrize("page", [name for name, lines in COMMANDS.items() if lines])
def test_commands_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_inputs()
    for words in COMMANDS[page]:
        budget = ["--updates", "25", "--seed", "0"] if words[0] == "fit" else []
        assert cli.run(words + budget) == 0, (words, capsys.readouterr().err)
        assert Path(words[words.index("-o") + 1]).stat().st_size
