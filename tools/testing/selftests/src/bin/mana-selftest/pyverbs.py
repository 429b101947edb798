# SPDX-License-Identifier: GPL-2.0
"""Runs rdma-core's whole test suite, and writes each test's result to a file as JSON.

Usage: pyverbs.py RESULTS [OPTION OF THE SUITE...]
"""

import gzip
import json
import pathlib
import random
import sys
import tempfile
import unittest

INSTALLED = pathlib.Path("/usr/share/doc/rdma-core/tests")


class Results(unittest.TestResult):
    """The verdict on each test, and for a failure the last line of its exception."""

    def __init__(self):
        super().__init__()
        self.verdicts = {}

    def startTest(self, test):
        # Tests draw their attributes at random, and both drivers must get the same ones.
        random.seed(test.id())
        super().startTest(test)

    def addSuccess(self, test):
        self.verdicts[test.id()] = ["passed", ""]

    def addSkip(self, test, reason):
        self.verdicts[test.id()] = ["skipped", reason]

    def addError(self, test, err):
        self.verdicts[test.id()] = ["failed", f"{err[0].__name__}: {err[1]}"]

    addFailure = addError

    def addSubTest(self, test, subtest, err):
        if err:
            self.addError(test, err)


def unpack():
    """Debian compresses the larger files. Returns the directory of the unpacked suite."""
    suite = pathlib.Path(tempfile.mkdtemp(), "tests")
    suite.mkdir()
    for file in INSTALLED.glob("*.py*"):
        data = file.read_bytes()
        text = gzip.decompress(data) if file.suffix == ".gz" else data
        (suite / file.name.removesuffix(".gz")).write_bytes(text)
    return suite


if __name__ == "__main__":
    output = pathlib.Path(sys.argv.pop(1))
    suite = unpack()
    sys.path[:0] = [str(suite), str(suite.parent)]
    import tests

    tests.parser.parse_args()
    results = Results()
    unittest.defaultTestLoader.loadTestsFromModule(tests).run(results)
    output.write_text(json.dumps(results.verdicts))
