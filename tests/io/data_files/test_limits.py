"""Small files that stand for huge ones."""

import struct
import tracemalloc

import numpy as np
import openpyxl
import pytest
import scipy.sparse

from boltzkit.io.data_files import limits, read, write

ZEROS = np.zeros((2000, 100))
COMPRESSED = [".csv.gz", ".csv.bz2", ".csv.xz", ".csv.zip", ".idx.gz", ".npz", ".mat", ".parquet"]


@pytest.mark.parametrize("suffix", [*COMPRESSED, ".xlsx"])
def test_a_file_may_expand_only_to_the_limit(tmp_path, monkeypatch, suffix):
    zeros = ZEROS[:100] if suffix == ".xlsx" else ZEROS
    write(zeros, path := tmp_path / f"a{suffix}")
    assert read(path).shape == zeros.shape
    monkeypatch.setattr(limits, "ALWAYS_ALLOWED", 100_000)
    monkeypatch.setattr(limits, "MOST_EXPANSION", 2)
    with pytest.raises(ValueError, match=r"expands to more than .* If the file is sound"):
        read(path)
    monkeypatch.setattr(limits, "MOST_EXPANSION", 10**5)
    assert read(path).shape == zeros.shape


@pytest.mark.parametrize("suffix", [".csv.gz", ".csv.bz2", ".csv.xz"])
def test_unpacking_stops_at_the_limit(tmp_path, monkeypatch, suffix):
    write(ZEROS, path := tmp_path / f"a{suffix}")
    path.write_bytes(path.read_bytes() * 200)  # Joined streams expand to 160 MB.
    monkeypatch.setattr(limits, "ALWAYS_ALLOWED", 2**20)
    monkeypatch.setattr(limits, "MOST_EXPANSION", 1)
    tracemalloc.start()
    with pytest.raises(ValueError, match="The limit is 1 MiB"):
        read(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 * 2**20


def test_a_stray_cell_in_the_far_corner_of_a_sheet(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(path := tmp_path / "a.xlsx")
    with pytest.raises(ValueError, match="stray cells"):
        read(path)


def test_sizes_in_headers_are_not_trusted(tmp_path, load):
    with pytest.raises(ValueError, match="promises"):
        load(b"\0\0\x08\x02" + struct.pack(">2I", 10**5, 10**5) + bytes(9), "a.idx")
    scipy.sparse.save_npz(path := tmp_path / "a.npz", scipy.sparse.coo_array((10**10, 3)))
    with pytest.raises(ValueError, match="empty rows"):
        read(path)
    np.savez(path, format=b"csr", shape=[1, 2], data=[1], indices=[10**6], indptr=[0, 1])
    with pytest.raises(ValueError, match="not a readable"):
        read(path)


@pytest.mark.parametrize("suffix", [".npz", ".mat"])
def test_a_large_sparse_matrix_stays_sparse(tmp_path, suffix):
    matrix = scipy.sparse.csr_array(([1.0, 2.0], ([0, 199_999], [7, 49_999])), (200_000, 50_000))
    write(matrix, path := tmp_path / f"a{suffix}")
    assert (read(path) != matrix).nnz == 0
    assert (read(path, ignore=[0]) != matrix[:, 1:]).nnz == 0
    for name in ("a.csv", "a.npy", "a.parquet"):
        with pytest.raises(ValueError, match=r"Write to \.npz or \.mat"):
            write(matrix, tmp_path / name)
