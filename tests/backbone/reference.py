"""What `transformers` makes of a checkpoint: the reference for tests, and the baseline for benchmarks."""

from collections import defaultdict

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, GenerationConfig, TokenizersBackend
from transformers.utils import logging

from cape_spark.arrays import PAD


class Reference:
    def __init__(self, settings, trie, device="cpu", dtype=torch.float32):
        logging.disable_progress_bar()
        self.settings, self.device = settings, device
        self.seq2seq = AutoConfig.from_pretrained(settings.path).is_encoder_decoder
        kind = AutoModelForSeq2SeqLM if self.seq2seq else AutoModelForCausalLM
        self.model = kind.from_pretrained(settings.path, dtype=dtype).to(device).eval()
        self.tokenizer = TokenizersBackend.from_pretrained(
            settings.path, padding_side="right" if self.seq2seq else "left"
        )
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.convert_ids_to_tokens(0)

        self.ids = [tuple(trie.tokens.row(item).tolist()) for item in range(trie.tokens.row_count)]
        self.depth, self.codebooks = max(map(len, self.ids)), defaultdict(set)
        self.items, children = defaultdict(list), defaultdict(set)
        for item, codes in enumerate(self.ids):
            for level, code in enumerate(codes):
                self.codebooks[level].add(code)
            if trie.recommendable[item]:
                self.items[codes].append(item)
                for level, code in enumerate(codes):
                    children[codes[:level]].add(code)
        self.children = {prefix: sorted(codes) for prefix, codes in children.items()}

    def prompt(self, history):
        ids = [self.ids[item] for item in history if item != PAD and self.ids[item]]
        texts = ["".join(self.tokenizer.convert_ids_to_tokens(codes)) for codes in ids]
        return self.settings.prompt.replace("{history}", self.settings.separator.join(texts))

    @torch.inference_mode()
    def generate(self, histories, width):
        """`generate` with a trie, for IDs of one length: [histories, width, depth] codes, and their scores."""
        inputs = self.tokenizer(list(map(self.prompt, histories)), padding=True, return_tensors="pt").to(self.device)
        start = 1 if self.seq2seq else inputs.input_ids.shape[1]
        config = GenerationConfig(
            num_beams=width,
            num_return_sequences=width,
            max_new_tokens=self.depth,
            length_penalty=0.0,
            pad_token_id=self.tokenizer.pad_token_id,
            decoder_start_token_id=0,
            return_dict_in_generate=True,
            output_scores=True,
        )
        output = self.model.generate(
            input_ids=inputs.input_ids,
            attention_mask=inputs.attention_mask,
            generation_config=config,
            prefix_allowed_tokens_fn=lambda _, tokens: self.children.get(tuple(tokens[start:].tolist()), [0]),
        )
        codes = output.sequences[:, start:].view(len(histories), width, -1)
        return codes.cpu().numpy(), output.sequences_scores.view(len(histories), width).cpu().numpy()

    @torch.inference_mode()
    def log_probs(self, history):
        """From a plain forward pass over each ID: the score of every prefix, and ℓ of every whole ID."""
        suffix = self.tokenizer(self.settings.suffix, add_special_tokens=False).input_ids
        suffix = tuple(suffix) if self.settings.softmax == "vocabulary" else ()
        prompt = torch.tensor(self.tokenizer(self.prompt(history)).input_ids).expand(len(self.items), -1)
        answers = torch.tensor([[*codes, *suffix, *[0] * (self.depth - len(codes))] for codes in self.items])
        if self.seq2seq:
            logits = self.model(input_ids=prompt, labels=answers).logits
        else:
            logits = self.model(input_ids=torch.cat([prompt, answers], dim=1)).logits[:, prompt.shape[1] - 1 :]

        prefixes, wholes = {}, {}
        for codes, steps in zip(self.items, logits.double().numpy(), strict=True):
            total = 0.0
            for level, token in enumerate(codes + suffix):
                total += steps[level, token] - np.logaddexp.reduce(steps[level, self._rivals(codes[:level])])
                if level < len(codes):
                    total = prefixes.setdefault(codes[: level + 1], total)
            wholes[codes] = total
        return prefixes, wholes

    def _rivals(self, prefix):
        if self.settings.softmax == "vocabulary":
            return slice(None)
        return self.children[prefix] if self.settings.softmax == "legal" else sorted(self.codebooks[len(prefix)])

    def beams(self, prefixes, width, groups=1, penalty=0.0):
        """The plainest beam search over those scores: the prefixes that are kept after each level."""
        beams, levels = [[()] for _ in range(groups)], []
        for level in range(self.depth):
            chosen = []
            for group, beam in enumerate(beams):
                growing = [prefix for prefix in beam if len(prefix) == level]
                candidates = [(*prefix, code) for prefix in growing for code in self.children.get(prefix, [])]
                candidates += [prefix for prefix in beam if prefix in self.items]
                costs = {c: penalty * chosen.count(c[level:]) * (len(c) > level) - prefixes[c] for c in candidates}
                beams[group] = sorted(candidates, key=costs.get)[: len(range(group, width, groups))]
                chosen += [prefix[level:] for prefix in beams[group]]
            levels.append({prefix for beam in beams for prefix in beam})
        return levels
