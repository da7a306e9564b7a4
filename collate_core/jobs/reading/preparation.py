"""Loads, before workers are forked, what each of them would otherwise load for itself."""

from collections.abc import Collection, Iterable

from collate_core import sources
from collate_core.jobs.running.runner import Runner
from collate_core.spec.conversion import Conversion
from collate_core.spec.dtypes import is_float
from collate_core.spec.listing import Listing
from collate_core.spec.progress import COMPILING


def prepare(
    runner: Runner, listing: Listing, fitted: Collection[str] = (), conversions: Iterable[Conversion] = ()
) -> None:
    if runner.cluster:
        return
    kinds = {(name, s.file.format, s.look) for sequence in listing.sequences for name, s in sequence.sources.items()}
    sources.preload({format for _, format, _ in kinds})
    if runner.options.device != "cpu":
        import collate_core.engines.torch.engine

        return
    import collate_core.engines.cpu.engine  # noqa: F401
    from collate_core.engines.cpu.loader import Variant, is_compiled, kernel

    variants: set[Variant] = {("accumulate", listing.streams[name].dtype) for name in fitted}
    variants |= {("convert", item.source, item.target) for item in conversions if is_float(item.target)}
    for name, _, look in kinds:
        stream = listing.streams[name]
        if look and stream.framing:
            toned = look.hdr and stream.framing.tonemap
            variants.add(("render", "uint16" if look.depth > 8 else "uint8", "uint16" if toned else stream.dtype))
            variants |= {("tone", stream.dtype)} if toned else set()
    new = sorted(variant for variant in variants if not is_compiled(variant))
    for done, variant in enumerate(new):
        runner.progress(COMPILING, done, len(new), "kernels")
        kernel(*variant)
    for variant in variants:
        kernel(*variant)
