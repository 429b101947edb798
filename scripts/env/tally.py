# SPDX-License-Identifier: GPL-2.0
"""Reads KTAP with the parser of the kernel in /linux, and prints how many passed and how many not.

A result that is skipped, or that the plan promises and that does not come, has not passed.
"""
import io
import sys

sys.path.append("/linux/tools/testing/kunit")
from kunit_parser import parse_run_tests  # type: ignore[import-not-found]
from kunit_printer import Printer  # type: ignore[import-not-found]

document = parse_run_tests(sys.stdin, Printer(print=False, output=io.StringIO()))
counts = document.counts
print(counts.passed, counts.total() - counts.passed if document.subtests else 0)
