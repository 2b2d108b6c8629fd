"""An example of `backbone.plugin`: any decoder-only model of `transformers`, with no cache."""

import torch
from transformers import AutoModelForCausalLM


class Uncached:
    bytes_per_token = 100_000

    def __init__(self, folder, device, dtype):
        model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).to(device)
        self.body, self.head = model.base_model, model.get_output_embeddings().weight

    def encode(self, prompts, opening, slots):
        return Texts(self.body, [prompts.row(number).tolist() for number in range(prompts.row_count)])


class Texts:
    def __init__(self, body, prompts):
        self.body, self.prompts, self.slots = body, prompts, {}
        self.start_tokens = torch.tensor([prompt[-1] for prompt in prompts], device=body.device)

    def extend(self, step):
        texts = []
        for owner, token, path in zip(*(part.tolist() for part in step), strict=True):
            self.slots[owner, path[0]] = token
            texts.append(self.prompts[owner][:-1] + [self.slots[owner, slot] for slot in path[::-1] if slot >= 0])
        padded = torch.nn.utils.rnn.pad_sequence([torch.tensor(text) for text in texts], batch_first=True)
        outputs = self.body(padded.to(self.body.device)).last_hidden_state
        return outputs[range(len(texts)), [len(text) - 1 for text in texts]]
