import gzip
import io
import pickle
import struct
import tarfile

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat
from serving import serving

import graphc
from graphc import vision
from graphc.utils.download import md5file

PIXELS = np.random.default_rng(0).integers(0, 256, (3, 32, 32, 3), np.uint8)
ROWS = PIXELS.transpose(0, 3, 1, 2).reshape(3, -1)


def write_tar(path, files):
    with tarfile.open(path, "w:gz" if path.suffix != ".tar" else "w") as tar:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return path


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def test_mnist_is_downloaded_into_the_cache_and_batched(tmp_path, monkeypatch):
    digits = PIXELS[:, :28, :28, 0]
    monkeypatch.setattr(graphc.utils.download, "DATA_HOME", str(tmp_path))
    with serving(tmp_path / "served") as server:
        monkeypatch.setattr(vision.MNIST, "URL_PREFIX", server.url)
        for kind, name, header, data in (
            ("IMAGE", "images-idx3", (2051, 3, 28, 28), digits.tobytes()),
            ("LABEL", "labels-idx1", (2049, 3), bytes([7, 0, 9])),
        ):
            path = server.folder / f"t10k-{name}-ubyte.gz"
            path.write_bytes(gzip.compress(np.array(header, ">u4").tobytes() + data))
            monkeypatch.setattr(vision.MNIST, f"TEST_{kind}_MD5", md5file(path))
        with pytest.raises(ValueError, match="download=True"):
            vision.MNIST(mode="test", download=False)
        data = vision.MNIST(mode="test", transform=vision.ToTensor())
        arrays = vision.MNIST(mode="test", download=False, backend="cv2")
        _, (flat, label), _ = graphc.dataset.mnist.test()()
    assert label == 0 and np.allclose(flat, digits[1].ravel() / 127.5 - 1, atol=1e-6)
    assert data.image_path == str(tmp_path / "mnist/t10k-images-idx3-ubyte.gz")
    ((images, labels),) = graphc.io.DataLoader(data, batch_size=3)
    np.testing.assert_allclose(images.numpy()[:, 0], digits / 255, 1e-6)
    assert labels.tolist() == [[7], [0], [9]]
    np.testing.assert_array_equal(arrays[1][0], digits[1].astype("float32"), strict=True)
    with pytest.raises(graphc.FileFormatError):
        vision.FashionMNIST(data.label_path, data.image_path)


def python2_batch(rows, labels):
    """The opcodes of the published files, in which names and pixels are both `str`."""

    def text(data):
        return b"T" + struct.pack("<i", len(data)) + data

    dtype = b"cnumpy\ndtype\n" + text(b"u1") + b"K\0K\1\x87R(K\3" + text(b"|") + b"NNNK\0K\0K\0tb"
    shape = b"K%cM\0\x0c\x86" % len(rows)
    array = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\0\x85" + text(b"b") + b"\x87R"
    array += b"(K\1" + shape + dtype + b"\x89" + text(rows.tobytes()) + b"tb"
    return b"\x80\2}(" + text(b"data") + array + text(b"labels") + b"](" + b"".join(b"K%c" % k for k in labels) + b"eu."


def test_cifar_reads_the_pickles_of_both_pythons_in_the_order_of_their_names(tmp_path):
    files = {
        "c/data_batch_2": pickle.dumps({b"data": ROWS[2:], b"labels": [5]}),
        "c/data_batch_1": python2_batch(ROWS[:2], [3, 4]),
        "c/train": pickle.dumps({b"data": ROWS, b"fine_labels": [97, 98, 99]}),
    }
    path = write_tar(tmp_path / "c.tar.gz", files)
    images, labels = zip(*vision.Cifar10(path), strict=True)
    np.testing.assert_array_equal(list(map(np.asarray, images)), PIXELS)
    np.testing.assert_array_equal(labels, np.array([3, 4, 5]), strict=True)
    assert vision.Cifar100(path)[2][1] == 99
    with pytest.raises(ValueError, match="test_batch"):
        vision.Cifar10(path, "test")


def test_loading_cifar_runs_no_code(tmp_path):
    path = write_tar(tmp_path / "c.tar.gz", {"test_batch": f"cos\nmkdir\n(V{tmp_path / 'ran'}\ntR.".encode()})
    with pytest.raises(graphc.FileFormatError, match=r"os\.mkdir"):
        vision.Cifar10(path, "test")
    assert not (tmp_path / "ran").exists()


def test_flowers_and_voc(tmp_path):
    archive = write_tar(tmp_path / "f.tgz", {f"jpg/image_{k + 1:05}.jpg": png(PIXELS[k]) for k in range(3)})
    savemat(tmp_path / "labels.mat", {"labels": [[11, 12, 13]]})
    savemat(tmp_path / "sets.mat", {"tstid": [[3, 1]], "trnid": [[2]]})
    flowers = vision.Flowers(archive, tmp_path / "labels.mat", tmp_path / "sets.mat")
    assert (len(flowers), flowers[0][1].tolist()) == (2, [13])
    np.testing.assert_array_equal(flowers[0][0], PIXELS[2])

    files = {"ImageSets/Segmentation/val.txt": b"a\n", "JPEGImages/a.jpg": png(PIXELS[0])}
    files["SegmentationClass/a.png"] = png(PIXELS[1, ..., 0])
    path = write_tar(tmp_path / "v.tar", {f"VOCdevkit/VOC2012/{name}": data for name, data in files.items()})
    ((image, mask),) = pickle.loads(pickle.dumps(vision.VOC2012(path, "valid", vision.hflip, backend="cv2")))
    np.testing.assert_array_equal(image, PIXELS[0, :, ::-1])
    np.testing.assert_array_equal(mask, PIXELS[1, ..., 0])


def test_folders_and_backends(tmp_path, monkeypatch):
    for name, pixels in zip(("dog/b.PNG", "cat/deep/a.png", "dog/a.dat"), PIXELS, strict=True):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(png(pixels))
    data = vision.DatasetFolder(tmp_path, transform=np.asarray)
    assert (data.classes, data.targets, data[1][1]) == (["cat", "dog"], [0, 1], 1)
    np.testing.assert_array_equal(data[0][0], PIXELS[1])
    with pytest.raises(RuntimeError, match="no valid file"):
        vision.ImageFolder(tmp_path, extensions=[".gif"])
    monkeypatch.setattr(vision.image, "_backend", "pil")
    vision.set_image_backend("cv2")
    np.testing.assert_array_equal(
        vision.ImageFolder(tmp_path, is_valid_file=lambda p: p.endswith("dat"))[0], PIXELS[2:]
    )
    np.testing.assert_array_equal(vision.image_load(tmp_path / "dog/b.PNG"), PIXELS[0, ..., ::-1])
    np.testing.assert_array_equal(vision.image_load(tmp_path / "dog/b.PNG", "tensor"), PIXELS[0].transpose(2, 0, 1))


def test_a_jpeg_is_read_and_decoded(tmp_path):
    Image.fromarray(PIXELS[0]).save(tmp_path / "a.jpg")
    data = vision.ops.read_file(tmp_path / "a.jpg")
    np.testing.assert_array_equal(
        vision.ops.decode_jpeg(data).numpy().transpose(1, 2, 0), vision.image_load(tmp_path / "a.jpg")
    )
    assert vision.ops.decode_jpeg(data, "gray").shape == [1, 32, 32]
    with pytest.raises(ValueError, match="JPEG"):
        vision.ops.decode_jpeg(data[:700])
