"""Writes real Delta and Iceberg tables, and copies folders to other file systems."""

import json
import struct
import zlib

import deltalake
import pyarrow as pa
from pyiceberg.catalog.sql import SqlCatalog
from pyroaring import BitMap64

from tests.corpora import sentences

ROWS = {f"r{n}": text for n, text in enumerate(sentences(6))}


def arrow(rows, ids=True):
    """The column `team` partitions the table. Its values need escaping in a path."""
    columns = {"id": list(rows)} if ids else {}
    teams = [["a b", "c/d%"][int(id[-1]) % 2] for id in rows]
    return pa.table(columns | {"Text": list(rows.values()), "team": teams})


class Delta:
    def __init__(self, folder, rows=ROWS, ids=True, **options):
        self.folder, self.ids = folder, ids
        deltalake.write_deltalake(folder, arrow(rows, ids), partition_by=["team"], **options)

    def append(self, rows):
        deltalake.write_deltalake(self.folder, arrow(rows, self.ids), mode="append")

    def delete(self, *texts):
        among = ", ".join(f"'{text}'" for text in texts)
        deltalake.DeltaTable(self.folder).delete(f'"Text" IN ({among})')

    def compact(self):
        table = deltalake.DeltaTable(self.folder)
        assert table.optimize.compact()["numFilesRemoved"]
        table.create_checkpoint()

    @property
    def version(self):
        return str(deltalake.DeltaTable(self.folder).version())


class Iceberg:
    def __init__(self, folder, rows=ROWS, ids=True):
        self.folder, self.ids = folder, ids
        folder.parent.mkdir(parents=True, exist_ok=True)
        self.catalog_uri = f"sqlite:///{folder.parent}/.catalog"
        self.catalog = SqlCatalog("test", uri=self.catalog_uri)
        self.catalog.create_namespace_if_not_exists("lake")
        schema = arrow(rows, ids).schema
        self.table = self.catalog.create_table(("lake", folder.name), schema, folder.as_uri())
        with self.table.update_spec() as spec:
            spec.add_identity("team")
        self.append(rows)

    def append(self, rows):
        self.table.append(arrow(rows, self.ids))

    def delete(self, *texts):
        among = ", ".join(f"'{text}'" for text in texts)
        self.table.delete(f"Text IN ({among})")

    def compact(self):
        self.table.overwrite(self.table.scan().to_arrow())

    @property
    def version(self):
        return str(self.table.current_snapshot().snapshot_id)


def with_deletion_vector(folder, rows, positions):
    """Writes a Delta table whose one data file still has the deleted rows, as Spark does."""
    enabled = {"delta.enableDeletionVectors": "true"}
    deltalake.write_deltalake(folder, arrow(rows), configuration=enabled)
    actions = map(json.loads, (folder / f"_delta_log/{0:020}.json").read_text().splitlines())
    (add,) = (action["add"] for action in actions if "add" in action)
    bitmap = struct.pack("<I", 1681511377) + BitMap64(positions).serialize()
    framed = struct.pack(">BI", 1, len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    (folder / "deletion_vector_00000000-0000-0000-0000-000000000000.bin").write_bytes(framed)
    vector = {"storageType": "u", "pathOrInlineDv": "0" * 20, "offset": 1}
    vector |= {"sizeInBytes": len(bitmap), "cardinality": len(positions)}
    remove = {"path": add["path"], "dataChange": True, "deletionTimestamp": 1}
    commit = [{"remove": remove}, {"add": add | {"deletionVector": vector}}]
    (folder / f"_delta_log/{1:020}.json").write_text("\n".join(map(json.dumps, commit)))


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
