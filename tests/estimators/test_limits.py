"""Each stated limit is refused quickly, by a process that could not hold the job."""

import json
import subprocess
import sys

import pytest

CASES = {
    "RBM().fit(sparse.csr_array((5, 10**9)))": "1,000,000,000 columns",
    "RBM(10**7).fit(wide)": "weights, and the limit",
    "BoltzmannMachine().fit(wide)": "weights, and the limit",
    "DBM((20_000, 20_000)).fit(wide)": "weights, and the limit",
    "DBN((8, 10**5, 10**5)).fit(bits)": "weights, and the limit",
    "RBM(visible='categorical').fit(np.arange(50_000)[:, None])": "categories",
    "DBNClassifier().fit(np.ones((30_000, 1)), np.arange(30_000) // 2)": "classes",
    "RBM(40, rule='exact').fit(bits)": "states",
    "RBM(batch_size=10**9).fit(bits)": "batch_size",
    "RBM(13_000).fit(wide)": "Training needs about 6.2 GB",
    "RBM(2000, n_chains=10**6).fit(bits)": "rows and chains needs about",
    "model.sample(10**9)": "n must be",
    "model.sample(5 * 10**7)": "The result needs about",
    "model.impute(bits, n_draws=10**7)": "The result needs about",
    "model.transform(sparse.csr_array((10**7, 40)))": "The result needs about",
}
PROGRAM = """
import json, resource, sys, time
import numpy as np
from scipy import sparse
from boltzkit import *

bits, wide = np.eye(40), sparse.eye_array(300, 20_000)
model = RBM(200, n_updates=1).fit(bits)
model.transform(sparse.eye_array(40))  # Compiling is not what is timed.
resource.setrlimit(resource.RLIMIT_DATA, (4 * 10**9, 4 * 10**9))
results = {}
for case in sys.argv[1:]:
    began = time.process_time()
    try:
        eval(case)
    except (ValueError, MemoryError) as error:
        results[case] = str(error), time.process_time() - began
print(json.dumps(results))
"""


@pytest.fixture(scope="module")
def refusals():
    pytest.importorskip("resource")
    return json.loads(subprocess.check_output([sys.executable, "-c", PROGRAM, *CASES], timeout=300))


@pytest.mark.parametrize("case", CASES)
def test_a_job_past_a_limit_is_refused(refusals, case):
    message, seconds = refusals[case]
    assert CASES[case] in message
    assert seconds < 10  # Any of these would take minutes, if it could run at all.
