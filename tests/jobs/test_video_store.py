"""The video store gives the frames store's samples, nearly; and is written as safely as the others."""

import itertools
import os
import shutil
from functools import partial
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.numpy import load_file

from clips import accurate_rgb, flat_frame, id_clip, ids, moving_clip, write_clip
from collate_core import CollateError, Crop, UsageError, normalize, open_pack, pack, scan, verify
from collate_core.engines.cpu.loader import kernel
from collate_core.system import quotas
from command import contents, manifest, sh
from mishaps import killed_at, killed_at_step
from packs import same, save

VIDEO = {"store": "video", "jobs": 1}
SIZES = {"a": (9, 20), "b": (6, 5), "c": (9, 20)}


def frames_of(sample, name="x"):
    return ids(sample[name].float().mean((1, 2, 3)))


def decibels(a, b):
    return 10 * np.log10(255**2 / float((a.double() - b.double()).square().mean()))


def write_clips(lengths=(150, 40, 33), **settings):
    for number, length in enumerate(lengths):
        moving_clip(f"clips/{number}.mp4", length, seed=number, **{"size": (32, 48), "gop": 16} | settings)
    return scan("clips", jobs=1)


@pytest.mark.parametrize(("window", "dilation"), [(16, 4), (2, 1), (5, 3), (1, 7)])
def test_id_clips_give_the_frames_of_the_pack_s_windows_and_of_any_other(window, dilation):
    lengths = (300, 7, 66)
    for number, length in enumerate(lengths):
        id_clip(f"clips/{number}.mp4", length, size=(16, 16))
    pack("clips", window=window, dilation=dilation, stride=7, short="pad", pad="loop", shard_size="5KB", **VIDEO)
    assert len(manifest()["shards"]) > 3
    for asked in ({}, {"window": 6, "dilation": 5}, {"window": 9, "dilation": 1}, {"windows": "random"}):
        data, count, step = open_pack("packed", **asked), asked.get("window", window), asked.get("dilation", dilation)
        for sample in (each for batch in data.loader(5, shuffle=True, threads=2) for each in batch.unstack()):
            steps, length = int(sample["start"]) + step * np.arange(count), lengths[sample["sequence"]]
            assert frames_of(sample) == (steps % length % 59).tolist()
            assert sample["x_mask"].tolist() == (steps < length).tolist()


@pytest.mark.parametrize(
    "flags",
    [
        {"window": 4, "dilation": 2, "tail": "pad", "pad": -3, "layout": "CTHW", "dtype": "float16"},
        {"take": ["now=x@-1..0", "next=x@1..5"], "stride": 3, "overhang": "1:5", "pad": "edge", "shuffle": True},
        {"window": 5, "sample": "segments", "layout": "THWC"},
        {"window": "all", "split_time": "train=0.7,val=0.3"},
        {
            "window": 4,
            "horizon": 2,
            "split_time": "train=0.7,val=0.3",
            "context": "past",
            "batch_size": 2,
            "drop_last": True,
        },
        {"window": "3,12", "sample": "spread:2", "resize": "cover:8x12,12x8"},
    ],
)
def test_samples_are_those_of_the_frames_store(flags):
    id_clip("clips/cats/a.mp4", 45, size=(16, 24))
    id_clip("clips/dogs/b.mp4", 23 if "split_time" in flags else 11, size=(16, 24), first=9)
    for store in ("frames", "video"):
        pack("clips", store, store=store, normalize="zscore", label_from="parent", jobs=1, **flags)
    assert manifest("video")["statistics"] == manifest("frames")["statistics"]
    assert (manifest("video")["format"], manifest("video")["splits"]) == (2, manifest("frames")["splits"])
    for split in manifest("frames")["splits"]:
        video, frames = (list(open_pack(store, split).batches()) for store in ("video", "frames"))
        torch.testing.assert_close(
            video, frames, rtol=0, atol=0.04
        )  # a level is 0.02 to 0.03, and frames are four apart


@pytest.mark.parametrize(
    ("size", "color"), [((33, 47), "rgb"), ((32, 48), "rgb"), ((31, 1), "rgb"), ((33, 47), "gray")]
)
def test_pictures_of_any_size_come_back_closely_and_without_bias(size, color):
    moving_clip("a.mp4", 12, size=(64, 64))
    for store, quality in (("frames", None), ("video", None), ("video", 4)):
        pack("a.mp4", f"{store}{quality}", resize=size, color=color, window=12, store=store, quality=quality, jobs=1)
    exact, usual, fine = (open_pack(name)[0]["x"] for name in ("framesNone", "videoNone", "video4"))
    assert usual.shape == exact.shape == (12, 3 if color == "rgb" else 1, *size)
    assert decibels(fine, exact) > decibels(usual, exact) > 28
    assert (fine.double() - exact).mean((0, 2, 3)).abs().max() < 0.3


def test_packs_of_any_quality_are_read_side_by_side():
    listing, qualities = write_clips([4]), {"usual": None, "lossless": 0, "worst": 51, "best": 1}
    for name, quality in qualities.items():
        pack(listing, name, window=4, quality=quality, **VIDEO)
    pack(listing, "exact", window=4, store="frames", jobs=1)
    (batch,), exact = open_pack(list(qualities)).batches(), open_pack("exact")[0]["x"]
    usual, lossless, worst, best = (decibels(x, exact) for x in batch.x)
    assert min(lossless, best) > 45 > usual > worst > 15


def test_pyav_alone_decodes_what_the_reader_gives():
    pack(write_clips([40]), window=4, dilation=3, **VIDEO)
    shard, decoder = load_file("packed/all-00000.safetensors"), av.CodecContext.create("h264", "r")
    decoder.thread_count, sample = 1, open_pack("packed")[1]
    for step, ours in zip(range(12, 24, 3), sample["x"], strict=True):
        begin, end, _ = shard["x_offsets"][step]
        (frame,) = decoder.decode(av.Packet(shard["x"][begin:end].tobytes()))
        assert frame.key_frame == (step % 6 == 0)
        assert np.abs(ours.permute(1, 2, 0).numpy().astype(int) - accurate_rgb(frame)).max() <= 1


def test_arrays_masks_and_16_bit_pictures_stay_exact_and_deep_video_has_8_bits():
    random = np.random.default_rng(0)
    arrays = {
        "mask": random.integers(0, 9, (20, 8, 8, 1), np.uint8),
        "depth": random.integers(0, 1 << 16, (20, 8, 8, 1), np.uint16),
        "state": np.where(np.eye(20, 3), np.nan, random.normal(size=(20, 3))).astype(np.float32),
    }
    save("a", arrays)
    frames = [flat_frame((64 + 40 * n, 512, 512), (16, 16), "yuv420p10le") for n in range(20)]
    write_clip("a/top.mkv", frames, codec="ffv1", pix_fmt="yuv420p10le")
    streams = " ".join(f"--stream '{name}={{id}}/{name}.npy'" for name in arrays)
    said = sh(
        f"collate-tool pack {streams} --stream 'top={{id}}/top.mkv' --axes mask=THWC --axes depth=THWC --axes state=TC "
        "--kind mask=array --kind depth=picture --missing state=mask --window 20 --store video"
    ).stderr
    assert [line.split()[0] for line in said.splitlines() if "lossy" in line] == ["top"]
    sample = open_pack("packed")[0]
    same(sample["mask"].numpy(), arrays["mask"])
    assert (sample["depth"].numpy()[:, 0] == arrays["depth"][..., 0]).all()
    same(sample["state"].numpy(), np.nan_to_num(arrays["state"]))
    same(sample["state_observed"].numpy(), ~np.isnan(arrays["state"]))
    assert sample["top"].dtype == torch.uint8
    np.testing.assert_allclose(sample["top"].float().mean((1, 2, 3)), 40 * np.arange(20) / 876 * 255, atol=1)


def test_deep_video_and_8_bit_frames_are_one_lossy_stream():
    frames = [flat_frame((64 + 400, 512, 512), (16, 16), "yuv420p10le")] * 2
    write_clip("a.mkv", frames, codec="ffv1", pix_fmt="yuv420p10le")
    os.mkdir("b")
    for number in range(2):
        Image.new("RGB", (16, 16), (90, 90, 90)).save(f"b/{number}.png")
    pack(["a.mkv", "b"], window=2, **VIDEO)
    (batch,) = open_pack("packed").batches()
    assert batch.x.dtype == torch.uint8
    assert batch.x.double().mean((1, 2, 3, 4)).tolist() == pytest.approx([400 / 876 * 255, 90], abs=1)


@pytest.mark.parametrize(
    "shape", [(3, 1, 1), (3, 2, 3), (3, 7, 2), (3, 33, 131), (3, 16, 64), (1, 5, 7), (1, 4, 6)], ids=str
)
def test_planes_are_padded_to_even_sizes_and_their_chroma_is_halved(shape):
    pictures = np.random.default_rng(0).integers(0, 256, (2, *shape), np.uint8)
    wanted, (height, width) = [], shape[1:]
    for luma, *chroma in pictures:
        wanted.append(np.pad(luma, ((0, height % 2), (0, width % 2)), "edge").ravel())
        for plane in chroma:
            near = np.lib.stride_tricks.sliding_window_view(np.pad(plane, ((1, 2), (2, 2)), "edge"), (4, 5))[::2, ::2]
            levels = (near * np.outer([-1, 3, 3, -1], [-1, 2, 6, 2, -1])).sum((2, 3)) / 32
            wanted.append(np.floor(levels + 0.5).clip(0, 255).ravel())
    out, line = np.full(sum(map(len, wanted)) + 64, 7, np.uint8), np.empty(width + 4, np.int16)
    table = np.array([*pictures.shape, line.ctypes.data])
    kernel("halve")(table.ctypes.data, pictures.ctypes.data, out.ctypes.data)
    np.testing.assert_array_equal(out, np.concatenate([*wanted, [7] * 64]))


def test_any_jobs_a_pipe_and_parts_give_the_same_shards_within_their_size():
    listing, flags = write_clips(), {"window": 4, "dilation": 2, "store": "video", "shard_size": "20KB"}
    pack(listing, "one", jobs=1, **flags)
    names = [shard["file"] for shard in manifest("one")["shards"]]
    assert "all-00000-00001.safetensors" in names and "all-00001.safetensors" in names
    assert max(os.path.getsize(f"one/{name}") for name in names) <= 20_000
    pack(listing, "three", jobs=3, **flags)
    for part in (1, 0):
        pack(listing, "parts", part=(part, 2), jobs=1, **flags)
    pack(out="parts", finish=True)
    assert contents("one") == contents("three") == contents("parts") and verify("one")
    sh("collate-tool normalize clips | collate-tool pack --window 4 --dilation 2 --store video --shard-size 20KB")
    assert all(Path("packed", name).read_bytes() == Path("one", name).read_bytes() for name in names)


@pytest.mark.gpu
def test_a_gpu_renders_the_same_planes(driver):
    listing = write_clips([9, 9])
    for device in ("cpu", "cuda"):
        pack(listing, device, window=4, resize=(21, 30), device=device, **VIDEO)
    assert contents("cuda")["all-00000.safetensors"] == contents("cpu")["all-00000.safetensors"]


@pytest.mark.parametrize("store", ["frames", "video"])
def test_statistics_over_differing_sizes_count_every_pixel_before_encoding(store):
    clips = {name: np.random.default_rng(0).integers(0, 256, (3, *size, 3), np.uint8) for name, size in SIZES.items()}
    pack(save("clips", clips), axes="THWC", normalize="zscore", window=3, store=store, jobs=1)
    pixels, fitted = np.concatenate([clip.reshape(-1, 3) for clip in clips.values()]) / 255, manifest()["statistics"]
    np.testing.assert_allclose(
        [fitted["streams"]["x"][name] for name in ("mean", "std")], [pixels.mean(0), pixels.std(0)]
    )
    assert [sample["x"].shape[2:] for sample in open_pack("packed")] == list(SIZES.values())


def test_a_kill_before_any_step_on_the_disk_resumes_to_the_same_bytes():
    run = partial(pack, write_clips([20, 20]), window=4, shard_size="4KB", **VIDEO)
    run("clean")
    for step in itertools.count(0, 3):
        if not killed_at_step(step, partial(run, "out")):
            break
        run("out")
        assert contents("out") == contents("clean")
        shutil.rmtree("out")
    assert step > 10


def test_finished_shards_are_not_encoded_again():
    run = partial(pack, write_clips([20] * 8), window=4, shard_size="4KB", **VIDEO)
    killed_at("Encoding", 0.8, lambda progress: run("out", progress=progress))
    assert run("out").resumed and run("clean") and contents("out") == contents("clean")


def test_a_sequence_with_bad_data_is_skipped_whole_on_any_number_of_jobs():
    write_clips([20, 200, 20])
    save(
        "state",
        {"0": np.zeros((20, 1)), "1": np.where(np.arange(200) == 150, np.nan, 1)[:, None], "2": np.full((20, 1), 2.0)},
    )
    flags = {"stream": ["x=clips/{id}.mp4", "s=state/{id}.npy"], "axes": "s=TC", "window": 10, "store": "video"}
    with pytest.raises(CollateError, match="missing value"):
        pack(None, "failed", jobs=1, **flags)
    for jobs in (1, 2):
        report = pack(None, f"on{jobs}", jobs=jobs, on_error="skip", shard_size="30KB", **flags)
    assert contents("on1") == contents("on2") and [item.id for item in report.skipped] == ["1"]
    pack("clips/2.mp4", "alone", window=10, **VIDEO)
    data = open_pack("on1")
    assert [(int(each["sequence"]), int(each["s"][0])) for each in data] == [(0, 0), (0, 0), (1, 2), (1, 2)]
    same(data[3]["x"], open_pack("alone")[1]["x"])


@pytest.mark.parametrize("tensor", ["x", "x_offsets"])
def test_a_damaged_packet_is_an_error_that_names_its_shard(tensor):
    pack(write_clips([20, 20]), window=20, split_time="train=1", shard_size="1MB", **VIDEO)
    path = Path("packed/train-00000.safetensors")
    data, values = bytearray(path.read_bytes()), load_file(path)[tensor].tobytes()
    data[data.index(values) + len(values) - 13] ^= 4
    path.write_bytes(data)
    data = open_pack("packed")
    with pytest.raises(CollateError, match=r"packed/train-00000\.safetensors is damaged.* sequence 1 "):
        data[1]
    assert data[0]["x"].shape == (20, 3, 32, 48) and not verify("packed")


def test_the_commands_describe_it_and_the_dry_run_owns_to_an_estimate():
    moving_clip("clips/a.mp4", 20, size=(32, 48))
    moving_clip("clips/b.mp4", 20, size=(48, 32))
    command = "collate-tool pack clips --window 8 --store video"
    assert "estimate" in sh(f"{command} --dry-run").stderr and not Path("packed").exists()
    shown = sh(f"{command} && collate-tool inspect packed && collate-tool preview packed").stdout
    exec(shown.partition("Load it")[2], names := {})
    assert "video store" in shown and names["batch"].x.shape == (4, 8, 3, 224, 224)
    assert Path("preview.png").stat().st_size


def test_a_huge_or_unfitting_job_is_told_its_size_as_video(monkeypatch):
    listing = write_clips([150])
    assert not any("--store video" in note for note in pack(listing, window=4, dry_run=True).notes)
    huge = pack(listing, resize=4000, window=4, stride=1, dtype="float32", dry_run=True)
    assert huge.bytes > 100e9 and any("--store video" in note and " MB" in note for note in huge.notes)
    monkeypatch.setattr(quotas, "free_bytes", lambda path: 100_000)
    with pytest.raises(CollateError, match=r"not enough space(.|\n)*--store video.* about 0\.\d MB"):
        pack(listing, window=4, jobs=1)


def test_what_it_cannot_do_is_refused(monkeypatch):
    listing = write_clips([8])
    np.save("a.npy", np.zeros((8, 2)))
    for given, flags, words in (
        ("a.npy", VIDEO, "no stream is one"),
        (listing, {"quality": 20}, "without --store video"),
        (listing, {"quality": 52, **VIDEO}, "0 to 51"),
        (normalize(listing, method="unit", bits=16), VIDEO, "8 bits"),
    ):
        with pytest.raises(UsageError, match=words):
            pack(given, window=4, **flags)
    monkeypatch.setattr(av, "codecs_available", set())
    with pytest.raises(CollateError, match="needs the encoder libx264"):
        pack(listing, window=4, **VIDEO)


def test_two_windows_of_a_clip_are_right_in_a_batch_of_many_sizes():
    for number in range(20):
        moving_clip(f"clips/{number}.mp4", 8, size=(16, 16 + 2 * number), seed=number)
    pack("clips", window=8, **VIDEO)
    data, wanted = open_pack("packed", window=2, crop=Crop.center(16)), [*range(0, 80, 4), *range(1, 80, 4)]
    for together, index in zip(data.__getitems__(wanted), wanted, strict=True):
        assert torch.equal(together["x"], data[index]["x"])
