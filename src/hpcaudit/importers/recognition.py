"""Finds the result in a file or directory, and passes it to the importer of its format."""

import pkgutil
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from hpcaudit.errors import HpcauditError
from hpcaudit.importers import formats
from hpcaudit.importers.formats import FORMATS, FileFormat
from hpcaudit.importers.parsing.input_file import InputFile
from hpcaudit.importers.signatures import HEAD_BYTES, MAX_SEARCH_BYTES, identify_file
from hpcaudit.model.imported import ImportedBenchmark
from hpcaudit.model.naming import format_list
from hpcaudit.model.progress import ProgressCallback
from hpcaudit.model.run import Run

_MAX_SEARCHED_FILES = 2000
_IGNORED_FILE = re.compile(r"[.#].*|.*(~|\.(bak|orig|swp|old|sh|sbatch|slurm|py))")


class _Candidate(NamedTuple):
    file_format: FileFormat
    source: InputFile


def import_file(path: Path, progress: ProgressCallback | None = None) -> Run | ImportedBenchmark:
    file_format, source = _find_result(path)
    source.progress = progress
    if file_format.sibling_pattern:
        source.sibling_offsets = _find_siblings(source, file_format.sibling_pattern)
    result: Run | ImportedBenchmark = pkgutil.resolve_name(f"{__package__}.{file_format.importer}")(source)
    return result


def is_benchmark_file(path: Path) -> bool:
    return path.is_file() and _find_result(path).file_format.is_benchmark


def find_results(directory: Path) -> list[Path]:
    """Returns one path per result in `directory`, or else per result in its subdirectories."""
    return [source.path for _, source in _list_candidates(directory) or _list_nested_candidates(directory)]


def _find_result(path: Path) -> _Candidate:
    """`FILE#2` selects the second report in a file that holds several."""
    report_number = 1
    if not path.exists() and (numbered := re.fullmatch(r"(.+)#([1-9]\d{0,8})", path.name)):
        path, report_number = path.with_name(numbered[1]), int(numbered[2])
    if not path.exists():
        raise HpcauditError(f"{path} does not exist. Give a run directory, or another tool's file.")
    if not (path.is_dir() or path.is_file()):
        raise HpcauditError(f"{path} is a pipe or a device. Save its content to a file first.")
    candidate = _find_in_directory(path) if path.is_dir() else _find_in_file(path)
    candidate.source.report_number = report_number
    return candidate


def _find_in_file(path: Path) -> _Candidate:
    if match := identify_file(path, MAX_SEARCH_BYTES):
        return _Candidate(*match)
    source = InputFile(path)
    head = next(source.iter_blocks(HEAD_BYTES), b"")
    if problem := _match_refusal(head, formats.UNSUPPORTED_TOOLS | formats.UNSUPPORTED_FILES):
        raise source.build_error(problem)
    if not source.complete:
        raise source.build_error("is a corrupt or truncated archive, with no known format before that. Copy it again.")
    # Tools print their report at the end of a job's output. Only an uncompressed file can be searched from there.
    tail_offset = 0 if source.is_compressed else path.stat().st_size - MAX_SEARCH_BYTES
    if tail_offset > 0 and 0 not in head and (match := identify_file(path, MAX_SEARCH_BYTES, tail_offset)):
        return _Candidate(*match)
    if len(head) < HEAD_BYTES and not head.removeprefix(b"\xef\xbb\xbf").strip():
        raise source.build_error("is empty. The job that wrote it may have ended early, or the disk was full.")
    if 0 in head:
        raise source.build_error(f"is binary data of no known format.\n{_list_known_formats()}")
    scope = f" in the {MAX_SEARCH_BYTES >> 20} MiB that are searched" if len(head) >= HEAD_BYTES else ""
    raise source.build_error(f"is text of no known format{scope}.\n{_list_known_formats()}")


def _find_in_directory(directory: Path) -> _Candidate:
    candidates = _list_candidates(directory) or _list_nested_candidates(directory)
    if len(candidates) > 1 and all(
        file_format.merge_pattern and source.path.is_dir() for file_format, source in candidates
    ):
        # One launch on several hosts has a subdirectory per host.
        return _Candidate(candidates[0].file_format, InputFile(directory))
    if len(candidates) > 1:
        names = (f"{source.path.relative_to(directory)} ({file_format.name})" for file_format, source in candidates)
        raise HpcauditError(f"{directory} holds {len(candidates)} results. Give one: {format_list(names)}")
    if candidates:
        return candidates[0]
    if any(directory.glob("ap2-files")) or any(directory.glob("xf-files")):
        raise HpcauditError(f"{directory} holds CrayPat's raw data. Run pat_report on it, and give the text.")
    for path in _list_files(directory):
        if problem := _match_refusal(next(InputFile(path).iter_blocks(HEAD_BYTES), b""), formats.UNSUPPORTED_TOOLS):
            raise HpcauditError(f"{path} {problem}")
    raise HpcauditError(f"{directory} holds no run, and no file of a known format.\n{_list_known_formats()}")


def _list_nested_candidates(directory: Path) -> list[_Candidate]:
    subdirectories = sorted(directory.glob("[!.]*/"))[:_MAX_SEARCHED_FILES]
    return [candidate for subdirectory in subdirectories for candidate in _list_candidates(subdirectory)]


def _list_candidates(directory: Path) -> list[_Candidate]:
    for pattern in formats.RESULT_SUBDIRECTORIES:
        for subdirectory in sorted(directory.glob(f"{pattern}/")):
            if candidates := _list_candidates(subdirectory):
                return candidates
    paths = _list_files(directory)
    for file_format in FORMATS:
        named = [path for path in paths if re.fullmatch(file_format.merge_pattern or "", path.name)]
        if any((match := identify_file(path, HEAD_BYTES)) and match[0].name == file_format.name for path in named):
            return [_Candidate(file_format, InputFile(directory))]
    matches = filter(None, (identify_file(path, HEAD_BYTES) for path in _select_representatives(directory, paths)))
    by_result: dict[object, list[_Candidate]] = {}
    for file_format, source in matches:
        key = file_format.name if file_format.merges_directory else source.path
        by_result.setdefault(key, []).append(_Candidate(file_format, source))
    return [_merge_candidates(directory, candidates) for candidates in by_result.values()]


def _merge_candidates(directory: Path, candidates: list[_Candidate]) -> _Candidate:
    if len(candidates) == 1:
        return candidates[0]
    offsets = {source.path: source.start_offset for _, source in candidates}
    return _Candidate(candidates[0].file_format, InputFile(directory, sibling_offsets=offsets))


def _select_representatives(directory: Path, paths: list[Path]) -> Iterable[Path]:
    """One file represents all per-rank files of a result, and a file represents its compressed copy."""
    names = {path.name for path in paths}
    superseded = [pattern for pattern, name in formats.SUPERSEDED_FILES.items() if name in names]
    sibling_patterns = [file_format.sibling_pattern for file_format in FORMATS if file_format.sibling_pattern]
    representatives: dict[str, Path] = {}
    for path in paths:
        if not any(re.fullmatch(pattern, path.name) for pattern in superseded) and path.stat().st_size:
            keys = (pattern for pattern in sibling_patterns if re.fullmatch(pattern, path.name))
            representatives.setdefault(next(keys, _strip_compression_suffix(path.name)), path)
    if len(representatives) > _MAX_SEARCHED_FILES:
        raise HpcauditError(f"{directory} holds over {_MAX_SEARCHED_FILES:,} files to search. Give the file itself.")
    return representatives.values()


def _find_siblings(source: InputFile, pattern: str) -> dict[Path, int]:
    if not re.fullmatch(pattern, source.path.name):
        return {}
    paths = [*_list_files(source.path.parent), source.path]
    unique_paths = {_strip_compression_suffix(path.name): path for path in paths if re.fullmatch(pattern, path.name)}
    return dict.fromkeys(unique_paths.values(), 0) | {source.path: source.start_offset}


def _list_files(directory: Path) -> list[Path]:
    """Omits hidden files, editors' backups and scripts, which may quote a signature."""
    try:
        return sorted(path for path in directory.iterdir() if path.is_file() and not _IGNORED_FILE.fullmatch(path.name))
    except OSError as error:
        raise HpcauditError(f"{directory} cannot be read: {error.strerror}.") from error


def _strip_compression_suffix(name: str) -> str:
    return re.sub(f"{formats.COMPRESSION_SUFFIX}$", "", name)


def _match_refusal(head: bytes, refusals: Mapping[bytes, str]) -> str | None:
    return next((problem for pattern, problem in refusals.items() if re.search(pattern, head)), None)


def _list_known_formats() -> str:
    return f"hpcaudit reads its own runs, and {', '.join(dict.fromkeys(file_format.name for file_format in FORMATS))}."
