"""The user's limits on threads are kept, and idle threads sleep."""

import os

import joblib
import psutil
import pytest
import torch

from symnets import threads


@pytest.mark.parametrize(
    ("quota", "variables", "expected"),
    [
        (8, {}, 4),
        (3, {}, 3),
        (8, {"OMP_NUM_THREADS": "1"}, 1),
        (8, {"OMP_NUM_THREADS": "2,1"}, 2),
        (8, {"OMP_NUM_THREADS": "", "MKL_NUM_THREADS": "2"}, 2),
    ],
)
def test_the_least_limit_holds_and_torchs_setting_is_restored(
    monkeypatch, quota, variables, expected
):
    monkeypatch.setattr(joblib, "cpu_count", lambda: quota)
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        monkeypatch.setenv(name, variables.get(name, ""))
    torch.set_num_threads(4)
    with threads.limit_threads():
        assert torch.get_num_threads() == expected
    assert torch.get_num_threads() == 4


@pytest.mark.parametrize("policy", [None, "ACTIVE"])
def test_libgomp_is_oversubscribed_so_that_it_sleeps_unless_the_user_set_a_policy(
    monkeypatch, policy
):
    monkeypatch.setattr(threads, "get_cpu_budget", lambda: 2)
    monkeypatch.setattr(os, "environ", {threads.WAIT_POLICY: policy} if policy else {})
    torch.set_num_threads(2)
    earlier = {thread.id for thread in psutil.Process().threads()}
    with threads.limit_threads():
        started = {thread.id for thread in psutil.Process().threads()} - earlier
    assert (len(started) > os.cpu_count()) == (policy is None)
