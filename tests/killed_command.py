"""The command line, in a process whose last rank is killed just after the first checkpoint."""

import os
import signal

from boltzkit import cli
from boltzkit.estimators import run
from boltzkit.learning import ranks

checkpoint = run.Run._checkpoint


def dying(self, stage, done, measures):
    if done > 50 and ranks.mine() == ranks.count() - 1:
        os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
    self._due = 0 if done == 50 else float("inf")
    checkpoint(self, stage, done, measures)


run.Run._checkpoint = dying
cli.main()
