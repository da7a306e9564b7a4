#!/usr/bin/env python3
"""Pack a folder of videos with NVIDIA's PyNvVideoCodec and torch, written with care.

    gpu_video.py FOLDER OUT [--step N] [--processes N] [--threads N]

The same job as video.py. Each thread has its own CUDA stream and keeps its decoder from file to file; frames stay
on the GPU until they are float16, and come back through pinned memory.
"""

import argparse
import multiprocessing
import threading
from pathlib import Path

import PyNvVideoCodec as nvc
import torch
from safetensors.numpy import save_file

SIDE = 224
WINDOW = 16
BATCH = 32


def framed(frames):
    """Resize and crop (T, C, H, W) frames. The sides that the crop would drop are cut off first, to spare work."""
    short = min(frames.shape[2:])
    top, left = ((size - short) // 2 for size in frames.shape[2:])
    square = frames[..., top : top + short, left : left + short].half()
    return torch.nn.functional.interpolate(square, (SIDE, SIDE), mode="bilinear", antialias=True)


def work(paths, counts):
    stream, decoder = torch.cuda.Stream(), None
    with torch.cuda.stream(stream):
        std = torch.tensor([0.229, 0.224, 0.225], device="cuda").view(3, 1, 1)
        scale, shift = 1 / 255 / std, -torch.tensor([0.485, 0.456, 0.406], device="cuda").view(3, 1, 1) / std
        for path in iter(paths.get, None):
            if decoder is None:
                colour = nvc.OutputColorType.RGBP
                decoder = nvc.SimpleDecoder(str(path), cuda_stream=stream.cuda_stream, output_color_type=colour)
            else:
                decoder.reconfigure_decoder(str(path))
            steps = range(0, len(decoder), args.step)
            count = len(steps) // WINDOW * WINDOW
            out = torch.empty(count, 3, SIDE, SIDE, dtype=torch.float16, pin_memory=True)
            for start in range(0, count, BATCH):
                batch = list(steps[:count][start : start + BATCH])
                frames = (
                    decoder.get_batch_frames_by_index(batch) if args.step > 1 else decoder.get_batch_frames(len(batch))
                )
                pictures = framed(torch.stack([torch.from_dlpack(frame) for frame in frames]))
                out[start : start + BATCH].copy_(torch.addcmul(shift, pictures, scale).half(), non_blocking=True)
            stream.synchronize()
            save_file({"x": out.view(-1, WINDOW, 3, SIDE, SIDE).numpy()}, args.out / f"{path.name}.safetensors")
            counts.put(count)


def serve(paths, counts):
    torch.set_num_threads(1)
    threads = [threading.Thread(target=work, args=(paths, counts)) for _ in range(args.threads)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--step", type=int, default=1)
    parser.add_argument("--processes", type=int, default=4)
    parser.add_argument("--threads", type=int, default=4)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    fork = multiprocessing.get_context("fork")
    files, paths, counts = sorted(args.folder.iterdir()), fork.Queue(), fork.Queue()
    workers = [fork.Process(target=serve, args=(paths, counts)) for _ in range(args.processes)]
    for worker in workers:
        worker.start()
    for path in files + [None] * (args.processes * args.threads):
        paths.put(path)
    for worker in workers:
        worker.join()
    # A thread that failed leaves the counts short, and this then raises.
    print(sum(counts.get(timeout=1) for _ in files), "frames")
