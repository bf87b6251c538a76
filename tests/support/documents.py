"""Compares JSON documents."""

import math


def assert_documents_equal(actual, expected, path="$"):
    """Allows rounding differences, since a floating-point sum depends on the order of its terms."""
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys(), path
        for key, value in expected.items():
            assert_documents_equal(actual[key], value, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_documents_equal(*pair, f"{path}[{index}]")
    elif isinstance(expected, float):
        assert math.isclose(actual, expected, rel_tol=1e-9, abs_tol=1e-9), (path, actual, expected)
    else:
        assert actual == expected, (path, actual, expected)
