"""Potts models of families beside plmc and adabmDCA. Times are CPU seconds."""

import gzip
import os
import re
import resource
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import scipy.io
import torch
from Bio.PDB import PDBParser
from common import arguments

import boltzkit
from boltzkit.fitted.diagnostics import paired_covariances
from boltzkit.tables.alphabets import PROTEIN

FILES = {
    "1atzA": "1atzA.fasta.gz",
    "Kunitz": "Kunitz_domain_MSA.fasta.gz",
    "PDZ": "PF00595_mgap6.fasta.gz",
    "TEM-1": "BLAT_ECOLX.a2m.gz",
    "RF00379": "RF00379.fasta.gz",
    "WW": "WW_domain_MSA.fasta.gz",
}


def family(options, name):
    return boltzkit.read_alignment(options.data / "proteins" / FILES[name])


def fitted(options, X, **parameters):
    """Return a model, and what it cost in words. A fit of two sequences loads the kernels first."""
    boltzkit.BoltzmannMachine(**parameters | {"n_updates": 1}).fit(["ACDEFGHIKL", "CDEFGHIKLA"])
    began = time.process_time()
    model = boltzkit.BoltzmannMachine(**parameters | options.parameters).fit(X)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return model, f"{time.process_time() - began:.1f} s, {peak:.2f} GB so far"


def plmc(options, name, n_sites):
    with tempfile.TemporaryDirectory() as folder:
        text, model = Path(folder, "family.a2m"), Path(folder, "family.model")
        text.write_bytes(gzip.decompress((options.data / "proteins" / FILES[name]).read_bytes()))
        settings = f"-lh 0.01 -le {0.2 * (n_sites - 1)} -m 100 -g -n {torch.get_num_threads()}"
        settings += " -f BLAT_ECOLX" if name == "TEM-1" else ""
        command = [options.plmc, "-o", model, *settings.split(), text]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            # The peak that wait4 gives would be this process's, which a child inherits.
            status, peaks = Path(f"/proc/{process.pid}/status"), []
            while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
                peaks += re.findall(r"VmHWM:\s*(\d+)", status.read_text())
                time.sleep(0.2)
        cost = f"{ended[2].ru_utime + ended[2].ru_stime:.1f} s, {int(peaks[-1]) / 2**20:.2f} GB"
        return boltzkit.BoltzmannMachine.from_file(model), cost


def contenders(options, name):
    X = family(options, name)
    yield "boltzkit", *fitted(options, X, rule="pseudo_likelihood")
    if options.plmc:
        yield "plmc", *plmc(options, name, len(X.numbers))


def known_contacts(options, name):
    folder = options.data / "proteins"
    if name == "1atzA":
        with gzip.open(folder / "1atzA.pdb.gz", "rt") as file:
            residues = PDBParser(QUIET=True).get_structure(name, file).get_residues()
        atoms = [x["CB" if "CB" in x else "CA"] for x in residues]
        return np.array([[one - other < 8 for one in atoms] for other in atoms])
    if name == "Kunitz":
        known = scipy.io.loadmat(folder / "contact_map14_extended.mat")["cm"] > 0
    else:
        i, j, _, distance = np.loadtxt(folder / "PF00595_struct.dat.gz").T
        known = np.zeros((82, 82), bool)
        known[i.astype(int) - 1, j.astype(int) - 1] = distance < 8
    return known | known.T


def precision(model, known, *counts, support=False):
    pairs = model.contacts(5, support)
    is_true = known[*(np.searchsorted(model.residue_numbers_, pairs[x]) for x in "ij")]
    return " / ".join(f"{is_true[:count].mean():.3f}" for count in counts)


def contacts(options):
    for name in ("1atzA", "Kunitz", "PDZ"):
        known = known_contacts(options, name)
        for who, model, cost in contenders(options, name):
            counts = len(known) // 2, len(known)
            plain, supported = (precision(model, known, *counts, support=x) for x in (False, True))
            shares = f"{plain}, and with support {supported}"
            print(f"{name}, {who}: true among the top L/2 / L: {shares}; {cost}", flush=True)


def scan(options):
    table = boltzkit.read(options.data / "proteins" / "BLAT_ECOLX_scan.csv")
    for who, model, cost in contenders(options, "TEM-1"):
        table["score"] = model.score_mutants(table.mutant)
        spearman = table.score.corr(table.fitness, "spearman")
        print(f"TEM-1, {who}: Spearman {spearman:.4f} on {table.score.count():,} mutants; {cost}")


def planted(options, n_sites=1000, n_rows=5000):
    """Sites have skewed profiles. In 200 pairs, one letter fixes the other in 30% of the rows."""
    rng = np.random.default_rng(0)
    profiles = rng.dirichlet(np.full(21, 0.5), n_sites)
    codes = np.stack([rng.choice(21, n_rows, p=profile) for profile in profiles], 1)
    known = np.zeros((n_sites, n_sites), bool)
    for i, j in rng.permutation(n_sites)[:400].reshape(-1, 2):
        is_tied = rng.random(n_rows) < 0.3
        codes[is_tied, j], known[i, j] = rng.permutation(21)[codes[is_tied, i]], True
    rows = ["".join(row) for row in np.array(list(PROTEIN.letters))[codes]]
    with tempfile.TemporaryDirectory() as folder:
        boltzkit.write(rows, path := Path(folder, "family.fasta"))
        model, cost = fitted(options, boltzkit.read_alignment(path), rule="pseudo_likelihood")
    count = np.triu(known | known.T, 5).sum()
    share = precision(model, known | known.T, count, support=True)
    print(f"Planted: true among the top {count}: {share}; {cost}")


def held_out(who, model, test, cost):
    estimate = model.log_likelihood(test, boltzkit.sequence_weights(test))
    each = estimate.value / model.n_features_in_
    print(f"{who}: held out {each:.4f} nats a site, {estimate}; {cost}", flush=True)


def likelihood(options, name="RF00379"):
    train, test = boltzkit.split_by_cluster(family(options, name))
    model, cost = fitted(options, train)
    held_out(f"{name}, boltzkit", model, test, cost)
    samples, owners = model.encode(model.sample(2000)), model._model.schema.place_of_feature
    pairs = paired_covariances(
        samples, model.encode(train), owners, boltzkit.sequence_weights(train)
    )
    print(f"{name}: covariances of samples and rows correlate by {np.corrcoef(*pairs)[0, 1]:.3f}")


def adabm(options):
    """adabmDCA's PCD, scored by our annealing. Its default updates cost 18 times as much."""
    from adabmDCA.training.api import train_model

    train, test = boltzkit.split_by_cluster(family(options, "RF00379"))
    with tempfile.TemporaryDirectory() as folder:
        boltzkit.write(train, path := Path(folder, "train.fasta"))
        began = time.process_time()
        train_model(
            path,
            alphabet="rna",
            device="cpu",
            output_dir=folder,
            sampler="metropolis",
            n_chains=2048,
        )
        cost = f"{time.process_time() - began:.0f} s"
        model = boltzkit.BoltzmannMachine.from_file(next(Path(folder).glob("*params.dat*")), train)
    held_out("RF00379, adabmDCA", model, test, cost)


CASES = {
    "contacts": contacts,
    "scan": scan,
    "planted": planted,
    "rna": likelihood,
    "pdz": lambda options: likelihood(options, "PDZ"),
    "adabm": adabm,
}

if __name__ == "__main__":
    options = arguments(__doc__, CASES)
    for case in options.cases:
        CASES[case](options)
