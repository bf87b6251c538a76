"""Writes CUBE 4 archives with known values."""

import gzip
import io
import struct
import tarfile
import zlib
from typing import NamedTuple
from xml.sax.saxutils import escape

import numpy as np


class CallNode(NamedTuple):
    name: str
    exclusive_s: list
    """One value per location."""
    children: tuple = ()
    visits: int = 1


def compute_inclusive_s(node):
    return np.sum([node.exclusive_s, *map(compute_inclusive_s, node.children)], axis=0)


def iter_depth_first(nodes):
    for node in nodes:
        yield node
        yield from iter_depth_first(node.children)


def format_anchor(roots, locations, is_time_inclusive, attributes):
    nodes = list(iter_depth_first(roots))
    node_ids = {id(node): index for index, node in enumerate(nodes)}

    def format_node(node):
        index = node_ids[id(node)]
        return f'<cnode id="{index}" calleeId="{index}">{"".join(map(format_node, node.children))}</cnode>'

    def format_group(rank):
        members = "".join(
            f'<location Id="{index}"><name>{kind} {index}</name><rank>0</rank><type>{kind}</type></location>'
            for index, (location_rank, kind) in enumerate(locations)
            if location_rank == rank
        )
        return f"<locationgroup><rank>{rank}</rank><type>process</type>{members}</locationgroup>"

    time_type = "INCLUSIVE" if is_time_inclusive else "EXCLUSIVE"
    parts = [
        '<?xml version="1.0"?><cube version="4.4">',
        *(f'<attr key="{key}" value="{value}"/>' for key, value in ({"Creator": "Score-P 8.4"} | attributes).items()),
        '<metrics><metric id="0" type="EXCLUSIVE"><uniq_name>visits</uniq_name><dtype>UINT64</dtype></metric>',
        f'<metric id="1" type="{time_type}"><uniq_name>time</uniq_name><dtype>DOUBLE</dtype><uom>sec</uom></metric>',
        "</metrics><program>",
        *(
            f'<region id="{index}" mod="heat.c" begin="{10 + index}"><name>{escape(node.name)}</name></region>'
            for index, node in enumerate(nodes)
        ),
        *map(format_node, roots),
        "</program><system><systemtreenode><name>node left</name><class>node</class>",
        *map(format_group, sorted({rank for rank, _ in locations})),
        "</systemtreenode></system></cube>",
    ]
    return "".join(parts).encode()


def encode_metric(rows, byte_order, is_compressed):
    """Returns the index and the data. Rows of zeros are not stored."""
    positions = [position for position, row in enumerate(rows) if row.any()]
    index = b"CUBEX.INDEX" + struct.pack(f"{byte_order}ihbi{len(positions)}i", 1, 0, 1, len(positions), *positions)
    stored = [rows[position].astype(rows[position].dtype.newbyteorder(byte_order)).tobytes() for position in positions]
    if not is_compressed:
        return index, b"CUBEX.DATA" + b"".join(stored)
    stored = list(map(zlib.compress, stored))
    table = [len(stored), *(value for row in stored for value in (0, 0, len(row)))]
    return index, b"ZCUBEX.DATA" + struct.pack(f"{byte_order}{len(table)}q", *table) + b"".join(stored)


def write_cube(path, roots, locations, is_time_inclusive=True, byte_order="<", is_compressed=False, **attributes):
    """`locations` holds the rank and the type of each."""
    nodes = list(iter_depth_first(roots))
    times_s = [np.array(node.exclusive_s, float) for node in nodes]
    visits = [(compute_inclusive_s(node) != 0).astype(np.uint64) * node.visits for node in nodes]
    if is_time_inclusive:
        order = [n for root in roots for n in (root, *(c for p in iter_depth_first([root]) for c in p.children))]
        times_s = [compute_inclusive_s(node).astype(float) for node in order]
    members = {}
    for metric_id, rows in enumerate((visits, times_s)):
        members[f"{metric_id}.index"], members[f"{metric_id}.data"] = encode_metric(rows, byte_order, is_compressed)
    anchor = format_anchor(roots, locations, is_time_inclusive, attributes)
    members["anchor.xml"] = gzip.compress(anchor) if is_compressed else anchor
    path.parent.mkdir(exist_ok=True)
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path
