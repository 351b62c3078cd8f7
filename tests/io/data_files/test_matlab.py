import struct
import zlib

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from numpy.testing import assert_array_equal

from boltzkit.io.data_files import read

BITS = np.array([[0, 1, 1], [1, 0, 0]], np.uint8)


def save_7_3(path, fill):
    with h5py.File(path, "w", userblock_size=512) as file:
        fill(file)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\x02IM")
    return path


def with_class(item, kind, **more):
    item.attrs.update(MATLAB_class=np.bytes_(kind), **more)


@pytest.mark.parametrize("kind", ["double", "logical", "sparse"])
def test_format_7_3_has_the_shape_that_matlab_shows(tmp_path, kind):
    def fill(file):
        with_class(file.create_dataset("note", data=np.uint16([[104], [105]])), "char")
        with_class(file.create_dataset("label", data=np.uint32([[7] * 6])), "string")
        with_class(file.create_dataset("none", data=np.uint64([0, 0])), "double", MATLAB_empty=1)
        with_class(file.create_group("f"), "function_handle")
        file.create_group("#refs#")
        if kind == "sparse":
            with_class(group := file.create_group("x"), "logical", MATLAB_sparse=np.uint64(2))
            group.update(data=np.uint8([1, 1, 1]), ir=np.uint64([1, 0, 0]), jc=np.uint64(range(4)))
        else:
            with_class(file.create_dataset("x", data=BITS.T, compression="gzip"), kind)

    path = save_7_3(tmp_path / "a.mat", fill)
    assert_array_equal(read(path), BITS, strict=True)
    assert_array_equal(read(path, transpose=True, ignore=[0]), BITS.T[:, 1:])


def test_format_7_3_reads_no_other_file_and_no_huge_array(tmp_path):
    (other := tmp_path / "other").write_bytes(b"secret")

    def fill(file):
        with_class(file.create_dataset("x", (2, 3), "u1", external=[(other, 0, 6)]), "uint8")
        with_class(file.create_dataset("y", (10**5, 10**5), "u1", compression="gzip"), "uint8")
        file["z"] = h5py.ExternalLink("absent.mat", "/x")

    path = save_7_3(tmp_path / "a.mat", fill)
    for name, message in {"x": "another file", "y": "1,024 MiB", "z": "no 'z'"}.items():
        with pytest.raises(ValueError, match=message):
            read(path, array=name)


def element(kind, content):
    return struct.pack("<2I", kind, len(content)) + content + b"\0" * (-len(content) % 8)


@pytest.mark.parametrize("compressed", [False, True])
def test_strings_and_functions_beside_the_array_are_passed_over(tmp_path, compressed):
    def variable(kind, *parts):
        whole = element(14, element(6, struct.pack("<2I", kind, 0)) + b"".join(parts))
        packed = zlib.compress(whole)
        return struct.pack("<2I", 15, len(packed)) + packed if compressed else whole

    size = element(5, struct.pack("<2i", 1, 8))
    string = variable(17, element(1, b"s"), element(1, b"MCOS"), element(1, b"string"))
    function = variable(16, size, element(1, b"f"))
    workspace = variable(9, size, element(1, b""), element(2, bytes(8)))
    scipy.io.savemat(path := tmp_path / "a.mat", {"x": BITS}, do_compression=compressed)
    header, array = path.read_bytes()[:128], path.read_bytes()[128:]
    path.write_bytes(header + string + function + array + workspace)
    assert_array_equal(read(path), BITS)
    path.write_bytes(header + function + workspace)
    with pytest.raises(ValueError, match="holds no array"):
        read(path)


def test_format_4(tmp_path):
    scipy.io.savemat(path := tmp_path / "a.mat", {"x": BITS, "note": "text"}, format="4")
    assert_array_equal(read(path), BITS)


def test_an_array_that_seems_to_lie_on_its_side_is_named(tmp_path):
    scipy.io.savemat(path := tmp_path / "a.mat", {"x": np.tile(BITS, 100)})
    with pytest.warns(UserWarning, match="2 rows and 300 columns.*'transpose'"):
        assert read(path).shape == (2, 300)
