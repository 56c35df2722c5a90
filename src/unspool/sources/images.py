"""Which ELF image each mapping of code belongs to, by the headers in a stopped program's memory."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

from unspool.binary.elf import ET_EXEC, ElfFile, Segment
from unspool.modules.module import Inner, is_generated, is_memfd, loads_from
from unspool.sources.memory import PAGE
from unspool.sources.target import Loaded, Target, image_at
from unspool.walk.mappings import Mapping, clipped, overlapping
from unspool.walk.snapshot import Read

_LARGEST_GAP = 1 << 22  # between two segments of a file: linkers align them to 2 MB at most
_LARGEST_REBUILT = 1 << 30


def _has_file(mapping: Mapping) -> bool:
    path = mapping.path
    return is_memfd(path) or (path.startswith("/") and not is_generated(path))


def _is_device(path: str) -> bool:
    """To read a device's registers can change them."""
    return path.startswith("/dev/") and not path.startswith(("/dev/shm/", "/dev/hugepages/"))


def _loaded_at(memory: Read, mapping: Mapping) -> Loaded | None:
    if is_memfd(mapping.path) and mapping.offset:
        return None  # a JIT maps thousands of pieces of one, and to read a page allocates it
    if _is_device(mapping.path) or memory(mapping.start, 4) != b"\x7fELF":
        return None
    if not (header := image_at(memory, mapping.start, mapping.end - mapping.start)):
        return None
    first = header.loads[0].address - header.loads[0].offset if header.loads else 0
    return Loaded(header, mapping.start - first, mapping)


def add_code(target: Target, listed: Iterable[tuple[Mapping, bool]]) -> None:
    """Adds those of a process's mappings that are executable, each with its image's build-id."""
    runs = dict(sorted(listed, key=lambda each: each[0].start))
    programs = {m.path for m, executable in runs.items() if executable and _has_file(m)}
    latest: dict[str, Loaded] = {}  # by path
    whole: dict[str, Loaded] = {}  # the same, of those at the start of their file
    for mapping, executable in runs.items():
        path, size = mapping.path, mapping.end - mapping.start
        if path in programs and (found := _loaded_at(target.memory, mapping)):
            # With lld's layout, each segment of a small file maps the page with the header.
            if path not in latest or not _is_segment_of(latest[path], mapping):
                latest[path] = found
            if not mapping.offset:
                whole[path] = latest[path]
        if not executable:
            continue
        image = latest.get(path)
        if image and not loads_from(image.header, mapping.offset - image.backing.offset, size):
            image = whole.get(path)
        if image:
            name = Inner(path, image.backing.offset).path
            mapping = mapping._replace(path=name, build_id=image.header.build_id)
            target.images[mapping.start] = image
        target.mappings.append(mapping)
    _add_moved_code(target, runs)
    target.shows_builds = True


def _is_segment_of(image: Loaded, mapping: Mapping) -> bool:
    place = mapping.start - image.bias, mapping.offset - image.backing.offset
    return any((s.address & -PAGE, s.offset & -PAGE) == place for s in image.header.loads)


def _add_moved_code(target: Target, runs: dict[Mapping, bool]) -> None:
    """Code that a program has copied to other memory at the same address, as for huge pages."""
    ordered = list(runs)

    def mapping_of(image: Loaded, segment: Segment) -> Mapping | None:
        address = image.bias + segment.address
        return next(iter(ordered[overlapping(ordered, address, address + 1)]), None)

    done = 0  # the address up to which images have been found
    for candidate in _possible_headers(runs):
        image = _loaded_at(target.memory, candidate) if candidate.start >= done else None
        if not image or (image.header.type == ET_EXEC and image.bias):
            continue
        segments = {s: mapping_of(image, s) for s in image.header.loads if s.file_size}
        if not segments or not all(
            m and (runs[m] or not s.executable) for s, m in segments.items()
        ):
            continue  # it was mapped to be read, not loaded
        done = image.bias + max(s.address + s.file_size for s in segments)
        left = [m for s, m in segments.items() if m and _is_in_its_file(image, s, m)]
        if left:
            image.backing, path = left[0], left[0].path
        elif _has_file(candidate):
            continue
        else:
            path = f"/[image at {candidate.start:#x}]"
        for segment in image.header.loads:
            code = segment_mapping(segment, image.bias, path, image.header.build_id)
            for other in ordered[overlapping(ordered, code.start, code.end)]:
                if segment.executable and runs[other] and other.path != path:
                    target.mappings.append(piece := clipped(code, other.start, other.end))
                    target.images[piece.start] = image


def _possible_headers(runs: dict[Mapping, bool]) -> Iterator[Mapping]:
    """The first mapping of each file that other code lies next to, and that code itself."""
    first = None
    for before, mapping in pairwise((None, *runs)):
        assert mapping
        if runs[mapping] and (not before or before.path != mapping.path or not _has_file(mapping)):
            if first:
                yield first
            yield mapping
        if not _has_file(mapping):
            first = None if runs[mapping] else mapping
        elif not first or first.path != mapping.path:
            first = None if mapping.offset else mapping


def _is_in_its_file(image: Loaded, segment: Segment, mapping: Mapping) -> bool:
    offset = mapping.offset + image.bias + segment.address - mapping.start
    # libhugetlbfs moves each segment to a file of its own.
    return _has_file(mapping) and offset == segment.offset and "hugetlbfs" not in mapping.path


def segment_mapping(segment: Segment, bias: int, path: str, build_id: str | None) -> Mapping:
    start = bias + segment.address
    return Mapping(start, start + segment.memory_size, segment.offset, path, build_id)


def bias_of(elf: ElfFile, start: int, offset: int, size: int) -> int | None:
    """Where a file is loaded, if its code is mapped at `start` from these bytes."""
    for segment in elf.loads:
        if segment.executable and -segment.file_size < segment.offset - offset < size:
            return start - offset + segment.offset - segment.address
    return None


def rebuilt(image: Loaded, memory: Read) -> bytes | None:
    """The image's file without its section table, if `memory` holds all its segments."""
    header, data = image.header, bytearray()
    for segment in sorted(header.loads, key=lambda each: each.offset):
        start, size = image.bias + segment.address, segment.file_size
        if not size:
            continue
        if segment.offset > len(data) + _LARGEST_GAP or segment.offset + size > _LARGEST_REBUILT:
            return None
        if not memory(start + size - 1, 1) or len(loaded := memory(start, size)) < size:
            return None
        data = data.ljust(segment.offset + size, b"\0")
        data[segment.offset : segment.offset + size] = (
            _unrelocated(image, segment, loaded) if segment.writable else loaded
        )
    sections_at, counts_at = 24 + 2 * header.word, 36 + 3 * header.word
    data[sections_at : sections_at + header.word] = bytes(header.word)
    data[counts_at : counts_at + 4] = bytes(4)
    return bytes(data)


def _unrelocated(image: Loaded, segment: Segment, data: bytes) -> bytes:
    """With each pointer into the image as it was in the file. Those in .dynamic are needed."""
    header, bias = image.header, image.bias
    word, skip = header.layout("L"), -segment.address % header.word
    end, restored = bias + max(s.address + s.memory_size for s in header.loads), bytearray(data)
    for n, (value,) in enumerate(header.rows("L", data[skip:]) if bias > 0 else ()):
        if bias <= value < end:
            word.pack_into(restored, skip + n * word.size, value - bias)
    return bytes(restored)
