import pytest
import torch

from cape_spark.spark import devices


@pytest.mark.parametrize(
    ("setting", "assigned", "present", "visible", "expected"),
    [
        ("auto", None, 0, None, "cpu"),
        ("auto", None, 2, None, "cuda:0"),
        ("cuda:1", None, 2, None, "cuda:1"),
        ("auto", "3", 4, None, "cuda:3"),
        ("auto", "7", 2, "4,7", "cuda:1"),
        ("cpu", "3", 0, None, "cpu"),
        ("auto", "0", 0, None, None),
        ("auto", "3", 2, None, None),
    ],
)
def test_a_task_takes_the_gpu_that_spark_gave_it_or_fails(monkeypatch, setting, assigned, present, visible, expected):
    monkeypatch.setattr(devices, "assigned_gpu", lambda: assigned)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: present)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible) if visible else monkeypatch.delenv(
        "CUDA_VISIBLE_DEVICES", False
    )
    if expected:
        assert devices.task_device(setting) == expected
    else:
        with pytest.raises(RuntimeError, match="torch sees"):
            devices.task_device(setting)
