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
