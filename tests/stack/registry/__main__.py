import argparse
from functools import partial
from pathlib import Path

from json_server import JsonServer
from registry.api import answer
from registry.subjects import Registry

parser = argparse.ArgumentParser(prog="registry")
parser.add_argument("--listen", required=True, metavar="HOST:PORT")
parser.add_argument("--data", required=True, type=Path)
arguments = parser.parse_args()

registry = Registry(arguments.data / "journal.jsonl")
JsonServer(
    arguments.listen, "application/vnd.schemaregistry.v1+json", partial(answer, registry)
).serve_forever()
