"""Croissant descriptors, as tests/consumers shows that mlcroissant writes and accepts them."""


def file_object(path, **properties):
    return {"@type": "cr:FileObject", "@id": path, "name": path, "contentUrl": path} | properties


def file_set(name, includes, **properties):
    return {"@type": "cr:FileSet", "@id": name, "name": name, "includes": includes} | properties


def keyed_records(files, column):
    source = {"fileSet": {"@id": files}, "extract": {"column": column}}
    field = {"@type": "cr:Field", "@id": "rows/key", "dataType": "sc:Text", "source": source}
    return {"@type": "cr:RecordSet", "@id": "rows", "key": {"@id": "rows/key"}, "field": [field]}


def descriptor(*distribution, **properties):
    return {
        "@type": "sc:Dataset",
        "name": "corpus",
        "distribution": list(distribution),
    } | properties


def field(name, files, *, column=None, part=None, regex=None, references=None, **properties):
    """Its values are a table's `column`, or else a `part` of each file such as its name."""
    extract = {"column": column} if column else {"fileProperty": part}
    source = {"fileSet": {"@id": files}, "extract": extract}
    source |= {"transform": {"regex": regex}} if regex else {}
    properties |= {"references": {"field": {"@id": references}}} if references else {}
    return {"@type": "cr:Field", "@id": name, "dataType": "sc:Text", "source": source} | properties


def record_set(name, *fields, **properties):
    return {"@type": "cr:RecordSet", "@id": name, "name": name, "field": list(fields)} | properties


def joined_tars(*more_fields):
    """The record set `examples`, which joins metadata/*.parquet with the images in shards/*.tar."""
    key = field("images/key", "members", part="filename", regex=r"^(.*)\.jpg$")
    images = record_set("images", key, field("images/image", "members", part="content"))
    uid = field("examples/uid", "tables", column="sample_uid", references="images/key")
    return descriptor(
        file_set("tables", "metadata/*.parquet"),
        file_set("shards", "shards/*.tar"),
        file_set("members", "*.jpg", containedIn={"@id": "shards"}),
        recordSet=[images, record_set("examples", uid, *more_fields)],
    )
