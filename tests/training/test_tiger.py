import json

import numpy as np
import pytest
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from cape_spark.training.fit import LARGE, SMALL
from cape_spark.training.tiger import Tiger


@pytest.mark.parametrize("size", [SMALL, LARGE])
def test_plain_transformers_reads_the_saved_folder_and_gives_the_training_loss(tmp_path, size):
    torch.manual_seed(0)
    model = Tiger(np.array([[0, 0, 0], [0, 0, 1], [1, 11, 0], [12, 1, 0]]), size)
    model.save(tmp_path / "model", tmp_path / "index.json", [7, "007", "é", 2**53 + 1])
    index = json.loads((tmp_path / "index.json").read_text())
    assert list(index) == ["7", "007", "é", "9007199254740993"]
    assert index["é"] == ["<a_1>", "<b_11>", "<c_0>"]

    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "model")
    prompt = tokenizer("".join(index["9007199254740993"] + index["7"]), return_tensors="pt")
    labels = torch.tensor([tokenizer.convert_tokens_to_ids(index["é"])])
    loss = AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "model")(**prompt, labels=labels).loss
    assert 3 * loss.item() == pytest.approx(model(np.array([[3, 0, 2]])).item(), abs=1e-4)
