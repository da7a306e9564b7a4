import numpy as np
import pytest
import torch

from collate_core import Normalize, open_pack, stack
from packs import packed, pictures, same, save

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")]
STORES = [{}, {"dtype": "source"}, {"store": "frames"}, {"store": "frames", "dtype": "float16"}]


def flip(sample):
    return sample | {"x": sample["x"].flip(-1), "note": "flipped"}


def assert_same_batches(data, **arguments):
    for found, expected in zip(data.loader(device="cuda", **arguments), data.loader(**arguments), strict=True):
        assert found.pop("note", None) == expected.pop("note", None)
        assert all(tensor.is_cuda for tensor in found.values())
        same(found.to("cpu"), expected)


@pytest.mark.parametrize("store", [*STORES, {"store": "video"}])
@pytest.mark.parametrize("transform", [None, flip])
def test_pictures_on_the_gpu_equal_those_on_the_cpu(store, transform):
    flags = {"axes": "THWC", "normalize": "imagenet", "label_from": "parent", "layout": "CTHW", "short": "pad"}
    packed(pictures([3, 20, 33], size=(48, 64)), window=8, pad=-1, batch_size=2, shard_size="200KB", **flags, **store)
    assert_same_batches(open_pack("packed", transform=transform), batch_size=3, shuffle=True)


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("dtype", [np.float32, np.uint16])
def test_missing_values_and_trimmed_padding_equal_those_on_the_cpu(store, dtype):
    random = np.random.default_rng(0)
    paths = save("series", {f"s{n}": random.integers(0, 5, (n, 3)).astype(dtype) for n in (4, 6, 9, 20)})
    packed(paths, window="all", missing="mask", missing_value=2, normalize="zscore", pad=-100, **store)
    assert_same_batches(open_pack("packed"), batch_size=2, trim=True)


def test_a_busy_gpu_never_sees_a_batch_overwritten():
    values = np.arange(64, dtype=np.float32)[:, None].repeat(500_000, 1)
    data = open_pack(packed(save("wide", {"a": values}), window=1, store="frames"))
    busy, seen = torch.rand(4096, 4096, device="cuda"), []
    for batch in data.loader(1, device="cuda"):
        torch.mm(busy, busy)
        seen.append(torch.stack(batch.x.aminmax()))
    assert torch.stack(seen).tolist() == values[:, :2].tolist()


def test_stack_normalize_and_denormalize_work_on_the_gpu():
    clips = [torch.rand(steps, 3) for steps in (2, 5)]
    expected = stack([{"x": clip} for clip in clips], pad=0)
    same(stack([{"x": clip.cuda()} for clip in clips], pad=0), expected.to("cuda"))
    same(stack([{"x": clip} for clip in clips], pad=0, device="cuda"), expected.to("cuda"))
    normalize = Normalize([1, 2, 3], 4, channel_dim=-1)
    torch.testing.assert_close(normalize(expected.x.cuda()).cpu(), normalize(expected.x))
    compiled = torch.compile(Normalize([1, 2, 3], 4, channel_dim=-1), backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(compiled(expected.x.cuda()).cpu(), normalize(expected.x))
    data = open_pack(packed(save("series", {"a": clips[1].numpy()}), window=5, normalize="zscore"))
    torch.testing.assert_close(data.denormalize("x", data[0]["x"].cuda()).cpu(), clips[1])
