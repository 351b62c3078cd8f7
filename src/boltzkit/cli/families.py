"""Commands for models of protein and RNA families."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

import boltzkit

from ..atomic import check_output
from .options import Focus, ModelPath, Output, Reader, check_table_output, reads_data
from .use import load_for


def contacts(
    model_path: ModelPath,
    output: Output,
    separation: Annotated[
        int, Option(min=1, help="The least distance along the chain. 5 is usual for contacts.")
    ] = 1,
    support: Annotated[
        bool, Option(help="Let a pair gain from strong pairs beside it, which plmc does not do.")
    ] = True,
) -> None:
    """Write the pairs of residues, the likeliest contact first: i, j, score.

    \b
    Example:
      boltzkit contacts potts.safetensors -o contacts.csv --separation 5
    """
    check_table_output(output, model_path)
    model = load_for("contacts", model_path, "Fit a bm or an rbm.", "rank contacts")
    boltzkit.write(model.contacts(separation, support), output)


@reads_data
def mutants(
    read: Reader,
    model_path: ModelPath,
    output: Output,
    listed: Annotated[
        Path | None,
        Argument(metavar="[LIST]", help="A table with a column `mutant`, such as A24G:L30P."),
    ] = None,
    wild_type: Annotated[
        str | None, Option(metavar="LETTERS", help="One for each site, in place of the focus.")
    ] = None,
) -> None:
    """Write each mutant's change of log-likelihood from the focus: mutant, score.

    With no list, every single mutant is scored. Outside the model's sites, the score is missing.

    \b
    Example:
      boltzkit mutants potts.safetensors scan.csv -o scores.csv
    """
    import pandas as pd

    from ..fitted.mutants import every_single

    check_table_output(output, *(path for path in (model_path, listed) if path))
    model = load_for("score_mutants", model_path, "Fit an rbm, bm, dbn or dbm.", "score mutants")
    names = every_single(model._model, wild_type) if listed is None else _mutants_in(read, listed)
    table = pd.DataFrame({"mutant": names, "score": float("nan")})
    is_named = table["mutant"].notna()
    table.loc[is_named, "score"] = model.score_mutants(table["mutant"][is_named], wild_type)
    boltzkit.write(table, output)


def _mutants_in(read: Reader, path: Path) -> list[Any]:
    """Return the column `mutant`, or the lines of a bare list."""
    from ..fitted.mutants import CHANGE

    table = read(path)
    names = list(getattr(table, "columns", ()))
    for name in names:
        if name.lower() == "mutant":
            return list(table[name])
    if len(names) == 1 and CHANGE.match(names[0]):
        return [names[0], *table[names[0]]]
    if names == ["0"]:
        return list(table["0"])
    raise ValueError(f"{path} has no column 'mutant'. Give that name to the column of A24G, ...")


def export(
    model_path: ModelPath,
    output: Annotated[
        Path, Option("--output", "-o", help=".model for plmc and EVcouplings, .dat for adabmDCA.")
    ],
    alignment: Annotated[
        Path | None, Option(help="The family, for the frequencies that a .model file holds.")
    ] = None,
) -> None:
    """Write a Potts model's parameters for another program.

    \b
    Examples:
      boltzkit export potts.safetensors -o family.model --alignment family.a2m
      boltzkit export potts.safetensors -o params.dat
    """
    check_output(output, [path for path in (model_path, alignment) if path])
    model = load_for("export", model_path, "Fit a Potts model, with --model bm.", "be exported")
    model.export(output, alignment and Reader({}).for_model(model)(alignment))


def import_(
    file: Annotated[Path, Argument(metavar="FILE", help="plmc's .model, or adabmDCA's .dat.")],
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    alignment: Annotated[
        Path | None, Option(help="The family, for its focus and residue numbers.")
    ] = None,
    focus: Focus = None,
) -> None:
    """Make a model of another program's Potts parameters.

    \b
    Examples:
      boltzkit import family.model -o potts.safetensors
      boltzkit import params.dat -o potts.safetensors --alignment family.fasta
    """
    if focus is not None and alignment is None:
        raise BadParameter("--focus names a sequence of --alignment. Give that too.")
    check_output(output, [path for path in (file, alignment) if path])
    family = None if alignment is None else boltzkit.read_alignment(alignment, focus)
    boltzkit.BoltzmannMachine.from_file(file, family).save(output)
    print(f"Wrote {output}")
