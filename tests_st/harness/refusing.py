"""What the error for a bad argument must look like."""

import contextlib
import re

import pytest


def own_words(error):
    """Without the source lines that MindSpore appends, which would name any function and argument."""
    return str(error).split("\n-----")[0]


def mentions(message, word):
    return re.search(rf"(?<![\w-]){re.escape(str(word))}(?!\w)", message) is not None


@contextlib.contextmanager
def refused(operator, refusal):
    with pytest.raises(refusal.error) as caught:
        yield
    message = own_words(caught.value)
    shown = [refusal.value] if refusal.error is ValueError and isinstance(refusal.value, int | str) else []
    for word in (operator.name, refusal.argument, *shown):
        assert mentions(message, word), f"{word!r} is not in the message: {message}"
