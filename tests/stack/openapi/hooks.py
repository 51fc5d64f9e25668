"""Loaded by schemathesis. Made-up ids stop at a 404, so most requests are given real ones."""

import json
import os
import re
from zlib import crc32

import schemathesis

REAL = json.loads(os.environ["REAL_VALUES"])


def is_chosen(*values):
    """Three in four, and the same ones in every run."""
    return crc32(ascii(values).encode()) % 4 != 0


@schemathesis.hook
def before_call(context, case, kwargs):
    # Each path parameter is known by the word before it, as in /settlements/{id}.
    for noun, name in re.findall(r"(\w+)/\{(\w+)\}", case.path):
        given = case.path_parameters or {}
        if noun in REAL["paths"] and (noun == "m" or is_chosen(given, case.query, case.body)):
            case.path_parameters = given | {name: REAL["paths"][noun]}
    for fields in (case.query, case.body):
        for name, value in list(fields.items()) if isinstance(fields, dict) else ():
            if name in REAL["fields"] and is_chosen(value, len(fields)):
                fields[name] = REAL["fields"][name]


@schemathesis.hook
def after_call(context, case, response):
    if response.status_code < 300:
        with open("served", "a") as served:
            print(case.operation.label, file=served)
