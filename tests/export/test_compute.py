"""Batches that are made ahead, as they are beside a GPU."""

import os

import numpy as np
import pytest
import torch

from export import compute


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_batches_from_another_process_are_the_same_and_in_order(monkeypatch):
    def first_three():
        rng = np.random.default_rng(0)
        batches = compute.batches_from(lambda: (os.getpid(), rng.random((2, 3))))
        makers, values = zip(*(next(batches) for _ in range(3)), strict=True)
        return set(makers), torch.stack(values)

    monkeypatch.setattr(compute, "_ON_GPU", False)
    makers, expected = first_three()
    assert makers == {os.getpid()}
    monkeypatch.setattr(compute, "_ON_GPU", True)
    makers, found = first_three()
    assert os.getpid() not in makers and torch.equal(found, expected)
