"""The body of a request for changes."""

# mypy: disable-error-code="valid-type"

from typing import Annotated, Literal

from pydantic import Field

from graphtap.protocol.fields import ColumnsField, Count, Model, Name
from graphtap.protocol.requests import EdgeIdArray, TypeName
from graphtap.protocol.text import NamesField
from graphtap.protocol.times import TimesField

MAX_CHANGES = 10_000
IfKeyExists = Literal["error", "update", "keep"]
IdsOrKeys = Annotated[NamesField, Field(description="Node ids, or with `by_key` their keys.")]
ByKey = Annotated[bool, Field(description="Nodes are given by key.")]
KIND = Field(description="The kind of change.")
Rows = Annotated[ColumnsField, Field(description="Columns, with a row for each.")]


class AddNodes(Model):
    """New nodes take the next ids, and need a value in every column of their type."""

    op: Annotated[Literal["add_nodes"], KIND]
    node_type: TypeName = None
    count: Count | None = Field(None, description="How many. Default: as keys or columns imply.")
    keys: NamesField | None = Field(None, description="Needed if the type has keys.")
    node_data: Rows = Field(default_factory=dict)
    if_exists: IfKeyExists = Field("error", description="For a node whose key is there already.")
    allow_missing: bool = Field(False, description="Columns that are left out get NaN, or no text.")


class AddEdges(Model):
    """New edges take the next ids, and need a value in every column of their type."""

    op: Annotated[Literal["add_edges"], KIND]
    edge_type: TypeName = None
    src: IdsOrKeys
    dst: IdsOrKeys
    edge_data: Rows = Field(default_factory=dict)
    by_key: ByKey = False
    on_missing: Literal["error", "skip"] = Field("error", description="For an unknown key's edge.")
    replacing: NamesField | None = Field(
        None, description="Keys of sources whose edges these replace. One that stays keeps its id."
    )


class SetNodeData(Model):
    """Set some rows of columns. The other rows of a new column are 0, or missing."""

    op: Annotated[Literal["set_node_data"], KIND]
    node_type: TypeName = None
    ids: IdsOrKeys
    node_data: Rows
    by_key: ByKey = False


class SetEdgeData(Model):
    """Set some rows of edge columns, as `set_node_data` does for nodes."""

    op: Annotated[Literal["set_edge_data"], KIND]
    edge_type: TypeName = None
    ids: EdgeIdArray
    edge_data: Rows


class RemoveEdges(Model):
    """Their ids are never used again."""

    op: Annotated[Literal["remove_edges"], KIND]
    edge_type: TypeName = None
    ids: EdgeIdArray


class RemoveNodes(Model):
    """Their edges, keys and values go too."""

    op: Annotated[Literal["remove_nodes"], KIND]
    node_type: TypeName = None
    ids: IdsOrKeys
    by_key: ByKey = False


class Expire(Model):
    """Remove the edges of every type that has the column, or else of the types named."""

    op: Annotated[Literal["expire"], KIND]
    before: TimesField = Field(description="One time, in a list. What is earlier goes.")
    time_attr: Name = Field(description="The column of times.")
    edge_type: TypeName = None
    node_type: TypeName = None


Change = AddNodes | AddEdges | SetNodeData | SetEdgeData | RemoveEdges | RemoveNodes | Expire


class Changes(Model):
    changes: list[Annotated[Change, Field(discriminator="op")]] = Field(
        max_length=MAX_CHANGES, description="Made in turn, as one version."
    )
    change_id: Name | None = Field(
        None, description="Makes a retry harmless. New for each request."
    )
    if_version: str | None = Field(None, description="Refuse unless this is the current version.")
    version: str | None = Field(None, description="Refuse unless ids mean what they did in it.")
