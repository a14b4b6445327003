import pytest
import torch

import bpverify


def remove(belief, message):
    return torch.sigmoid(belief.logit() - message.logit())


@pytest.fixture(scope="module")
def cavity():
    return bpverify.derive("update(cavity, message) == belief", solve="cavity").expectation()


def test_remove_is_the_cavity_message(cavity):
    cavity.assert_matches(remove)


def test_a_detached_message_is_caught(cavity):
    with pytest.raises(AssertionError):
        cavity.assert_matches(lambda belief, message: remove(belief, message.detach()))
