"""Maps each process's local indices of code addresses, call paths and regions to run-wide IDs."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from hpcaudit.model.tables import NO_LOCATION, UNKNOWN_CALLERS, UNKNOWN_CODE
from hpcaudit.storage.rank_file import RankFile, decode_table
from hpcaudit.storage.stable_ids import compute_chain_ids, hash_strings, mix_bits

_PYTHON_MODULE = 0x7FFF  # see probe/loader/modules.h
_REGION_FLAGS = {"overlapped": 1, "unstopped": 2, "unstarted": 4}  # see probe/regions/regions.h
OTHER_REGIONS = "(other regions)"


class LocationDecoder:
    """Decodes the code locations that a group of rank files refers to."""

    def __init__(self, files: Sequence[RankFile]) -> None:
        self._files = files
        self.modules = decode_table(files, "modules", "module is_mpi $path $build_id")
        identities = decode_table(files, "module_files", "module size_bytes modified_ns checksum $working_directory")
        binaries = self.modules.drop("is_mpi").join(identities, on=["source", "module"], how="left")
        modules = pl.concat([binaries, _decode_jit_sections(files)], how="diagonal")
        identity = pl.coalesce(
            pl.col("build_id").replace("", None),
            pl.concat_str("path", "image_offset", "section", "checksum", separator=":", ignore_nulls=True),
        )
        self._modules = modules.with_columns(module_id=hash_strings(modules.select(identity).to_series()))
        frames = _decode_python_frames(files)
        self._python_lines = frames.with_columns(
            module=pl.lit(_PYTHON_MODULE, pl.Int64), line_id=hash_strings(frames["line"])
        )
        self._used_locations: list[pl.DataFrame] = []

    def add_locations(self, table: pl.DataFrame) -> pl.DataFrame:
        """Replaces the columns `module` and `offset` with `location`."""
        addresses = (
            table.select("source", "module", "offset")
            .join(self._modules, on=["source", "module"], how="left", maintain_order="left")
            .join(self._python_lines, on=["source", "module", "offset"], how="left", maintain_order="left")
        )
        module_locations = mix_bits(
            addresses["module_id"].fill_null(0).to_numpy() + addresses["offset"].to_numpy().view(np.uint64)
        )
        synthetic_location = (
            pl.when(pl.col("offset") <= UNKNOWN_CALLERS).then("offset").otherwise(UNKNOWN_CODE).cast(pl.UInt64)
        )
        addresses = addresses.with_columns(
            location=pl.when(pl.col("module_id").is_not_null())
            .then(pl.Series(module_locations))
            .otherwise(pl.coalesce("line_id", synthetic_location))
        )
        self._used_locations.append(addresses.unique("location").drop("source", "module", "module_id", "line_id"))
        return table.drop("module", "offset").with_columns(addresses["location"])

    def get_used_locations(self) -> pl.DataFrame:
        """The locations that `add_locations` has seen.

        Each has an `offset` and the fields of a `RecordedBinary` or a `JitImage`, or else a Python `line` and `kind`.
        """
        return pl.concat(self._used_locations).unique("location").filter(pl.col("location") > UNKNOWN_CODE)

    def decode_paths(self) -> pl.DataFrame:
        """source, number, path, parent and location."""
        nodes = self.add_locations(decode_table(self._files, "paths", "parent module offset"))
        nodes = nodes.with_columns(number=pl.int_range(1, pl.len() + 1).over("source"))
        return _add_chain_ids(nodes, "location", "path")

    def decode_contexts(self) -> pl.DataFrame:
        """source, number, context, parent, and the columns of the innermost region."""
        names = decode_table(self._files, "region_names", "region $name")
        nodes = decode_table(self._files, "contexts", "context parent region flags module offset")
        is_user = pl.col("region") > 0
        nodes = (
            self.add_locations(nodes.rename({"context": "number"}))
            .join(names, on=["source", "region"], how="left", maintain_order="left")
            .with_columns(
                *((pl.col("flags") & bit > 0).alias(flag) for flag, bit in _REGION_FLAGS.items()),
                name=pl.when(is_user).then(pl.col("name").fill_null(OTHER_REGIONS)),
                kind=pl.when(is_user).then(pl.lit("user")).otherwise(pl.lit("openmp")),
            )
        )
        name_hashes = hash_strings(nodes["name"].fill_null(""))
        nodes = nodes.with_columns(
            region=pl.when(pl.col("location") == NO_LOCATION).then(name_hashes).otherwise("location")
        )
        return _add_chain_ids(nodes, "region", "context")


def _decode_jit_sections(files: Sequence[RankFile]) -> pl.DataFrame:
    sections = decode_table(files, "jit_sections", "module image_offset image_bytes section")
    image_paths = [f"{files[source].path}.jit" for source in sections["source"]]
    return sections.with_columns(path=pl.Series(image_paths, dtype=pl.String))


def _decode_python_frames(files: Sequence[RankFile]) -> pl.DataFrame:
    """source, offset, kind, and `line` as "line:function:file". Up to 0.2.0, the probe stored that text itself."""
    frames = decode_table(files, "python_frames", "offset kind line function file")
    strings = decode_table(files, "python_strings", "string $text")
    for column in ("function", "file"):
        frames = frames.join(strings.rename({"string": column, "text": f"{column}_text"}), on=["source", column])
    text = pl.concat_str("line", pl.col("function_text").str.replace_all(":", "."), "file_text", separator=":")
    stored_texts = decode_table(files, "python_lines", "offset $line").with_columns(kind=pl.lit(0, pl.Int64))
    return pl.concat([frames.select("source", "offset", "kind", line=text), stored_texts], how="diagonal")


def _add_chain_ids(nodes: pl.DataFrame, link_column: str, id_column: str) -> pl.DataFrame:
    """`nodes` must be sorted by `number` within each source. `parent` is the parent's `number`, or 0 at a root."""
    parent_row = pl.int_range(pl.len()) - pl.col("number") + pl.col("parent")
    parents = nodes.select(pl.when(pl.col("parent") > 0).then(parent_row).otherwise(-1)).to_series().to_numpy()
    ids = compute_chain_ids(parents, nodes[link_column].to_numpy())
    return nodes.with_columns(pl.Series(id_column, ids), parent=np.where(parents >= 0, ids[parents], np.uint64(0)))


def list_open_regions(contexts: pl.DataFrame) -> pl.DataFrame:
    """The `contexts` table: every region that is open in each context."""
    tree = contexts.select("context", "parent", "region").unique("context")
    level = tree.with_columns(innermost=True)
    levels = [level]
    while level.height:
        level = level.select("context", ancestor="parent").join(tree, left_on="ancestor", right_on="context")
        level = level.select("context", "parent", "region", innermost=False)
        levels.append(level)
    return pl.concat(levels).drop("parent")
