"""Time every public method and command beside its fastest peer, with peak memory.

    python benchmarks/features.py                    # everything
    python benchmarks/features.py 'sparse RBM.fit'   # the jobs that match a regular expression

A ratio above 1 means that boltzkit is faster. Peak memory is read from Linux's /proc.
"""

import argparse
import math
import re
import statistics
import tempfile
import warnings
from pathlib import Path

import torch
from catalogue import commands, connected, deep, files, inputs, others, real, restricted
from common import megabytes, release_memory, timed
from threadpoolctl import threadpool_limits

_SECONDS_A_TIMING, _SLOW = 0.04, 0.4


def jobs(folder):
    """(name, boltzkit's function, the peers' functions). Nothing is set up until it is called."""
    groups = [
        (inputs.bits(folder), (restricted.jobs, deep.jobs, connected.spin_jobs, others.jobs)),
        (inputs.alignments(), (connected.potts_jobs,)),
        (inputs.numbers(), (real.jobs,)),
        (inputs.frames(folder), (files.jobs,)),
        (inputs.files(folder), (commands.jobs,)),
    ]
    for kinds, makers in groups:
        for data in kinds:
            for make in makers:
                for name, ours, peers in make(data):
                    yield f"{data.name} {name}", ours, peers


def peak_memory(function):
    """The megabytes that a call adds at its peak; for a command, its process's."""
    release_memory()
    Path("/proc/self/clear_refs").write_text("5")
    before, result = megabytes("VmRSS"), function()
    return result if isinstance(result, commands.Megabytes) else megabytes("VmHWM") - before


def measure(function, to_beat=math.inf):
    """Seconds and megabytes: the median of three timings, or the better of two slow calls."""
    memory, first = timed(lambda: peak_memory(function))
    if first > max(_SLOW, 1.5 * to_beat):
        return first, memory
    once = timed(function)[1]
    if first > 2 * once + 0.1:  # The first call also fitted a model or compiled a kernel.
        memory, first = timed(lambda: peak_memory(function))
    if once > _SLOW:
        return min(first, once), memory
    repeats = max(1, round(_SECONDS_A_TIMING / once))

    def many():
        for _ in range(repeats):
            function()

    return statistics.median(timed(many)[1] for _ in range(3)) / repeats, memory


def run(pattern, folder):
    ratios = {}
    for name, ours, peers in jobs(folder):
        if re.search(pattern, name):
            seconds, memory = measure(ours)
            best = math.inf, 0, ""
            for who, function in peers.items():
                best = min(best, (*measure(function, best[0]), who))
            theirs, their_memory, who = best
            ratios[name] = theirs / seconds
            print(
                f"{ratios[name]:7.2f}x {name:<52} {1e3 * seconds:9.3f} ms {memory:5.0f} MB | "
                f"{1e3 * theirs:9.3f} ms {their_memory:5.0f} MB {who}",
                flush=True,
            )
    slower = sorted((ratio, name) for name, ratio in ratios.items() if ratio < 1)
    print(f"# {len(ratios)} jobs, median {statistics.median(ratios.values()):.2f}x. Slower:")
    print(*(f"# {ratio:.2f}x {name}" for ratio, name in slower), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--threads", type=int, nargs="+", default=[2, 1])
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for threads in options.threads:
        print(f"# {threads} threads")
        torch.set_num_threads(threads)
        with threadpool_limits(threads), tempfile.TemporaryDirectory() as folder:
            run(options.pattern, Path(folder))
