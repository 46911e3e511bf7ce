"""Say what an edit did to the models' numbers: `make same-numbers`, or `make new-numbers`."""

import argparse
import json

from symnets.models.registry import model_modules
from symnets.own.home import SOURCE
from symnets.pipeline.code.fingerprint import code_digest
from symnets.pipeline.code.revisions import FILE, TRAINING, recorded
from symnets.pipeline.files.atomic import write_atomically


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("numbers", choices=["same", "new"], help="with `new`, trials run again")
    parser.add_argument("modules", nargs="*", help="only these, of those whose code has changed")
    given, table = parser.parse_args(), dict(recorded())
    for module in dict.fromkeys([*table, TRAINING, *model_modules()]):
        digest, known = code_digest(module), table.get(module, {})
        if known.get("code") != digest and module in (given.modules or [module]):
            kept = known.get("revision") if given.numbers == "same" else None
            table[module] = {"code": digest, "revision": kept or digest}
            print(f"{module}: {'same' if kept else 'new'} numbers")
    write_atomically(SOURCE / FILE, json.dumps(table, indent=2) + "\n")


if __name__ == "__main__":
    main()
