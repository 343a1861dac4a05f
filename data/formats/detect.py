"""Tell the files that hold a model or a record apart, and read any of them as a tree."""

from voxbayes.data.formats import hdf5
from voxbayes.data.formats.files import PathLike
from voxbayes.data.formats.tree import Node


def read_node(path: PathLike) -> Node:
    with hdf5.opened(path) as file:
        return hdf5.read_group(file)
