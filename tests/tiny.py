"""Tiny models, made on the spot.

The language model and the embedder are random. The readers and judges have weights set by hand,
which make them compare the words of two texts.
"""

import re
import zlib
from functools import cache
from pathlib import Path

import numpy as np
import torch
from peft import LoraConfig, get_peft_model, set_peft_model_state_dict
from tokenizers import (
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForQuestionAnswering,
    AutoModelForSeq2SeqLM,
    AutoModelForSequenceClassification,
    PreTrainedTokenizerFast,
)

from lorakiln.models.lora import AdapterLayout
from lorakiln.text.english import content_words
from tests import corpora

CHATML = (
    "{% for m in messages %}{% if loop.first and m.role != 'system' %}"
    "{{ '<|start|>system\nYou are tiny.<|end|>\n' }}{% endif %}"
    "{{ '<|start|>' + m.role + '\n' + m.content + '<|end|>\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|start|>assistant\n' }}{% endif %}"
)
ARCHITECTURES = {
    "llama": {},
    "mistral": {"sliding_window": 9},
    "qwen2": {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1},
    "qwen3": {},
    "gemma": {},
    "gemma2": {"sliding_window": 9, "attn_logit_softcapping": 1.0, "final_logit_softcapping": 5.0},
    "gemma3_text": {"sliding_window": 9, "layer_types": ["sliding_attention", "full_attention"]},
    "phi": {},
    "phi3": {"sliding_window": 9},
}
_EXPERTS = {"num_experts_per_tok": 2, "num_local_experts": 4}
_MAMBA = {"mamba_n_heads": 8, "mamba_d_head": 16, "mamba_d_state": 8, "mamba_chunk_size": 8}
_GRANITE = {"shared_intermediate_size": 96, "num_local_experts": 0, "logits_scaling": 2} | _MAMBA
_SHARED = {"num_experts": 4, "moe_intermediate_size": 32, "shared_expert_intermediate_size": 32}
OTHER_FAMILIES = {
    "gpt2": {},
    "gpt_neox": {},
    "opt": {"ffn_dim": 96, "word_embed_proj_dim": 32, "init_std": 0.15},
    "olmo2": {},
    "cohere": {"logit_scale": 0.5},
    "falcon": {"head_dim": ...},
    "bloom": {"max_position_embeddings": ...},
    "mixtral": _EXPERTS,
    "qwen2_moe": _SHARED | {"num_experts_per_tok": 2},
    "gpt_oss": _EXPERTS | {"sliding_window": 9, "max_position_embeddings": ...},
    "mamba": {"max_position_embeddings": ..., "state_size": 4, "intermediate_size": ...},
    "granitemoehybrid": _GRANITE | {"layer_types": ["mamba", "attention"]},
}
"""An ellipsis leaves out a size that the family doesn't have."""
VOCABULARY = 320
_TEXT = "user assistant What comes after the keeper of harbour lamp is a Question Answer " * 3


def tokenizer(template=CHATML):
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=["<pad>", "<|start|>", "<|end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator([_TEXT], trainer)
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        pad_token="<pad>",
        eos_token="<|end|>",
        chat_template=template,
        model_max_length=2048,
    )


def causal_model(model_type="llama", seed=0, **settings):
    torch.manual_seed(seed)
    sizes = {
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "max_position_embeddings": 2048,
        "initializer_range": 0.15,
    }
    tokens = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    given = {name: v for name, v in (sizes | tokens | settings).items() if v is not ...}
    config = AutoConfig.for_model(model_type, **given)
    return AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()


def family(name):
    return causal_model(name, **(ARCHITECTURES | OTHER_FAMILIES)[name])


def embedding_model():
    """With no layers and no positions it embeds a bag of tokens, so like texts are near."""
    torch.manual_seed(0)
    config = AutoConfig.for_model(
        "bert",
        vocab_size=VOCABULARY,
        hidden_size=128,
        num_hidden_layers=0,
        num_attention_heads=2,
        max_position_embeddings=2048,
    )
    model = AutoModel.from_config(config)
    model.embeddings.position_embeddings.weight.data.zero_()
    model.embeddings.token_type_embeddings.weight.data.zero_()
    return model


def with_peft(model, adapter):
    model = get_peft_model(
        model, LoraConfig(**adapter.peft_config(None, None) | {"inference_mode": False})
    )
    set_peft_model_state_dict(
        model, {k: torch.tensor(v) for k, v in adapter.peft_tensors().items()}
    )
    return model


def random_adapter(model, seed, rank=2):
    layout = AdapterLayout(model)
    noise = torch.randn(
        layout.initial(rank, 0).shape, generator=torch.Generator().manual_seed(seed)
    )
    return layout.to_adapter(0.05 * noise, 8)


@torch.no_grad()
def greedy(models, shares, prompt, limit=6):
    """The plainest decoding, with no cache: the tokens, and their chance."""
    tokens, chance = list(prompt), 1.0
    for _ in range(limit):
        each = [model(torch.tensor([tokens])).logits[0, -1].softmax(-1) for model in models]
        mixed = sum(share * chances for share, chances in zip(shares, each, strict=True))
        chance *= mixed.max().item()
        if mixed.argmax() == models[0].config.eos_token_id:
            break
        tokens.append(mixed.argmax().item())
    return tokens[len(prompt) :], chance


def save(model, folder, own_tokenizer=None):
    model.save_pretrained(folder)
    (own_tokenizer or tokenizer()).save_pretrained(folder)
    return folder


def save_ask_models(folder):
    """Returns the settings that name a tiny model for each role that the default recipe fills."""
    second = seq2seq_model({"yes": -0.5, "unanswerable": 4.2})
    words = word_tokenizer()
    return {
        "ask.reader": str(save(span_reader(), folder / "reader", words)),
        "ask.segment_ranker": str(save(ranker(), folder / "ranker", words)),
        "ask.entailment_judge": str(save(entailment_judge(), folder / "entailment", words)),
        "ask.second_reader": str(save(second, folder / "second")),
        "ask.paraphrase_judge": str(save(seq2seq_model({"yes": 2}), folder / "seq2seq")),
    }


# What each dimension of a hand-set model's hidden state holds.
_WORD, _PLACE, _PLACE_BEFORE = range(64), range(64, 96), range(96, 128)
_ONE, _IS_START, _IS_WORD, _IS_CONTENT, _IN_FIRST, _IN_SECOND = range(128, 134)
_IS_SHARED, _RESULT, _BALANCE = range(134, 137)
_WIDTH, _PLACES = 137, 512
_MARKS = ["[PAD]", "[CLS]", "[SEP]", "[UNK]", *".,:;!?"]


def span_reader():
    """Answers with the word that follows one of the question's content words in the text."""
    model = _word_matcher(AutoModelForQuestionAnswering, looks_in=_IN_FIRST)
    before = dict.fromkeys(zip(_PLACE_BEFORE, _PLACE, strict=True), 1)
    _attend(model.bert.encoder.layer[1], before, _IS_SHARED, _RESULT)
    for feature, logit in {_RESULT: 10, _IS_SHARED: -10, _IS_WORD: 10, _IS_START: 15}.items():
        model.qa_outputs.weight[:, feature] = logit
    return model


def ranker():
    """Scores a text from -6, with none of the question's content words, to 6.5, with all."""
    return _share_scorer({"relevant": (13, -6)})


def entailment_judge():
    """Finds entailment if the second text has about 70% of the first's content words, or more."""
    return _share_scorer({"neutral": (0, 0), "entailment": (50, -44)})


def seq2seq_model(logits):
    """Gives an empty answer, and these words these logits, whatever it is asked."""
    sizes = {"d_model": 4, "d_kv": 4, "d_ff": 4, "num_layers": 1, "num_heads": 1}
    tokens = {"vocab_size": VOCABULARY, "decoder_start_token_id": 0, "eos_token_id": 2}
    model = _zeroed(AutoModelForSeq2SeqLM, AutoConfig.for_model("t5", **sizes | tokens))
    model.decoder.final_layer_norm.weight.fill_(1)
    firsts = [tokenizer().encode(word, add_special_tokens=False)[0] for word in logits]
    model.shared.weight[[0, 2, *firsts], 0] = torch.tensor([1.0, 3.0, *logits.values()])
    return model


def word_tokenizer():
    """Has one token for each word, in any case."""
    backend = Tokenizer(models.WordLevel({w: n for n, w in enumerate(_vocabulary())}, "[UNK]"))
    backend.normalizer = normalizers.Lowercase()
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        pad_token="[PAD]",
        model_max_length=_PLACES,
        model_input_names=["input_ids", "token_type_ids", "attention_mask"],
    )


@cache
def _vocabulary():
    """Returns the marks and every word that a test spells out. Any other word matches nothing."""
    written = [path.read_text() for path in Path(__file__).parent.rglob("*.py")]
    text = " ".join([*written, *corpora.sentences(3)]).replace("\\n", " ")
    return [*_MARKS, *sorted(set(re.findall(r"[^\W_]+", text.lower())))]


def _direction(name, size):
    """Returns a unit vector that depends on the name alone. Any two are nearly orthogonal."""
    vector = np.random.default_rng(zlib.crc32(str(name).encode())).normal(size=size)
    return vector / np.linalg.norm(vector)


@cache
def _embeddings():
    """Returns the hidden states of the words, the places and the two texts."""
    words, places, texts = (np.zeros((n, _WIDTH)) for n in (len(_vocabulary()), _PLACES, 2))
    for row, word in zip(words, _vocabulary(), strict=True):
        row[[_ONE, _IS_START, _IS_WORD]] = 1, word == "[CLS]", word == "[UNK]" or word.isalnum()
        if word.isalnum() and content_words(word):
            row[_WORD], row[_IS_CONTENT] = _direction(word, len(_WORD)), 1
    places[:, _PLACE] = [_direction(n, len(_PLACE)) for n in range(_PLACES)]
    places[:, _PLACE_BEFORE] = places[[0, *range(_PLACES - 1)]][:, _PLACE]
    texts[[0, 1], [_IN_FIRST, _IN_SECOND]] = 1
    for table in (words, places, texts):
        table[:, _BALANCE] = -table.sum(1)
    return words, places, texts


def _zeroed(kind, config):
    model = kind.from_config(config).eval().requires_grad_(False)
    for weight in model.parameters():
        weight.zero_()
    return model


def _word_matcher(kind, looks_in, **settings):
    """Returns a BERT whose first layer marks the content words that the text `looks_in` has too.

    Its layer norms change nothing: their epsilon dwarfs any variance, and `_BALANCE` keeps the
    mean at zero.
    """
    sizes = {"hidden_size": _WIDTH, "intermediate_size": 1, "vocab_size": len(_vocabulary())}
    layers = {"num_hidden_layers": 2, "num_attention_heads": 1, "layer_norm_eps": 1e6}
    model = _zeroed(kind, AutoConfig.for_model("bert", **sizes | layers | settings))
    for module in model.modules():
        if isinstance(module, torch.nn.LayerNorm):
            module.weight.fill_(1e3)
    for name, table in zip(("word", "position", "token_type"), _embeddings(), strict=True):
        getattr(model.bert.embeddings, f"{name}_embeddings").weight.copy_(torch.tensor(table))
    # A word without a match attends to the start, which is no content word.
    resting = 1.7 if looks_in == _IN_SECOND else 0.7
    scores = {(n, n): 1 for n in _WORD} | {(_ONE, looks_in): 1, (_ONE, _IS_START): resting}
    _attend(model.bert.encoder.layer[0], scores, _IS_CONTENT, _IS_SHARED)
    return model


def _share_scorer(labels):
    """Returns a classifier of the share of the first text's content words that the second has.

    Each label has the slope and the offset of its logit, over the tanh of twice that share.
    """
    names = dict(enumerate(labels))
    model = _word_matcher(AutoModelForSequenceClassification, _IN_SECOND, id2label=names)
    asked = {(_ONE, _IN_FIRST): 2, (_ONE, _IS_CONTENT): 1}
    _attend(model.bert.encoder.layer[1], asked, _IS_SHARED, _RESULT)
    model.bert.pooler.dense.weight[0, _RESULT] = 2
    model.classifier.weight[:, 0], model.classifier.bias[:] = torch.tensor([*labels.values()]).T
    return model


def _attend(layer, scores, source, target):
    """Has each token copy `source`, from the tokens that score highest for it, to its `target`.

    `scores` weighs products of a dimension of the token and one of the token that it looks at.
    """
    head, output = layer.attention.self, layer.attention.output.dense
    for n, ((own, other), weight) in enumerate(scores.items()):
        head.query.weight[n, own], head.key.weight[n, other] = 1000 * weight, 1
    head.value.weight[0, source] = 1
    output.weight[target, 0], output.weight[_BALANCE, 0] = 1, -1
