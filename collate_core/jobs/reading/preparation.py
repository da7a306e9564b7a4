"""Loads, before workers are forked, what each of them would otherwise load for itself."""

from collections.abc import Collection

from collate_core import sources
from collate_core.engines import engines_for, import_engines
from collate_core.jobs.running.runner import Runner
from collate_core.spec.conversion import Conversion
from collate_core.spec.dtypes import is_float
from collate_core.spec.listing import Listing
from collate_core.spec.pictures import sample_dtype
from collate_core.spec.progress import COMPILING
from collate_core.spec.sequences import Look, Stream


def prepare(
    runner: Runner,
    listing: Listing,
    fitted: Collection[str] = (),
    conversions: Collection[Conversion] = (),
    kernels: Collection[str] = (),
) -> None:
    if runner.cluster:
        return
    kinds = {(name, s.file.format, s.look) for name, group in listing.files.items() for s in group}
    sources.preload({format for _, format, _ in kinds})
    import_engines(runner.options.device)
    from collate_core.engines.cpu.loader import kernel
    from collate_core.engines.kernels.cache import compiled, is_compiled

    variants: set[tuple[str, ...]] = {("cpu", name) for name in kernels}
    for engine in engines_for(runner.options.device):
        variants |= {(engine, "accumulate", listing.streams[name].dtype) for name in fitted}
        for item in conversions:
            copies = engine == "cpu" and not is_float(item.target)
            variants.add((engine, "copy") if copies else (engine, "convert", item.source, item.target))
        for name, _, look in kinds:
            variants |= _picture_kernels(engine, look, listing.streams[name]) if look else set()
    new = sorted(variant for variant in variants if not is_compiled(variant))
    for done, variant in enumerate(new):
        runner.progress(COMPILING, done, len(new), "kernels")
        compiled(variant)
    for engine, *name_and_dtypes in variants:
        if engine == "cpu":
            kernel(*name_and_dtypes)


def _picture_kernels(engine: str, look: Look, stream: Stream) -> set[tuple[str, ...]]:
    if not stream.framing:
        return set()
    toned = look.hdr and stream.framing.tonemap
    source, levels = sample_dtype(look.depth), "uint16" if toned else stream.dtype
    steps = [("render", source, levels)] if engine == "cpu" else [("resample", source), ("mix", levels)]
    return {(engine, *step) for step in steps + [("tone", stream.dtype)] * toned}
