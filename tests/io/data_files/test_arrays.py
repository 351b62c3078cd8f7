import gzip
import struct

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from numpy.testing import assert_array_equal

from boltzkit.io.data_files import read

BITS = np.array([[0, 1, 1], [1, 0, 0]], np.uint8)


def test_npy_is_mapped_and_flattened(tmp_path):
    np.save(path := tmp_path / "a.npy", BITS.reshape(2, 3, 1))
    assert isinstance(read(path), np.memmap)
    assert_array_equal(read(path), BITS)
    assert_array_equal(read(path, ignore=["1"]), BITS[:, [0, 2]])


@pytest.mark.parametrize(("name", "save"), [("a.npy", np.save), ("a.npz", np.savez)])
def test_pickles_are_refused(tmp_path, name, save):
    save(tmp_path / name, np.array([{}], dtype=object))
    with pytest.raises(ValueError, match="not a readable"):
        read(tmp_path / name)


@pytest.mark.parametrize("name", ["a.npz", "a.mat"])
def test_one_of_several_arrays_is_picked(tmp_path, name):
    arrays = {"train": BITS, "test": 1 - BITS}
    np.savez(tmp_path / "a.npz", **arrays)
    scipy.io.savemat(tmp_path / "a.mat", {**arrays, "note": "text"})
    assert_array_equal(read(tmp_path / name, array="test"), 1 - BITS)
    for array in (None, "valid"):
        with pytest.raises(ValueError, match=r"'array' to one of 'train', 'test'\."):
            read(tmp_path / name, array=array)


def test_sparse_matrices(tmp_path):
    sparse = scipy.sparse.csr_array(BITS.astype(float))
    scipy.sparse.save_npz(tmp_path / "a.npz", sparse)
    scipy.io.savemat(tmp_path / "a.mat", {"x": sparse})
    for name in ("a.npz", "a.mat"):
        assert_array_equal(read(tmp_path / name), BITS)


def test_idx(load):
    images = b"\0\0\x08\x03" + struct.pack(">3I", 2, 1, 2) + bytes([0, 255, 51, 102])
    expected = np.float32([[0, 1], [0.2, 0.4]])
    assert_array_equal(load(gzip.compress(images), "a-idx3-ubyte.gz"), expected, strict=True)
    labels = b"\0\0\x08\x01" + struct.pack(">I", 2) + bytes([7, 200])
    assert load(labels, "a.idx").tolist() == [[7], [200]]
    with pytest.raises(ValueError, match="promises 20 bytes, not 19"):
        load(images[:-1], "a.idx")
