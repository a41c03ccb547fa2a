"""Tiny random models, made on the spot. They suit mechanics, and know nothing."""

import torch
from peft import LoraConfig, get_peft_model, set_peft_model_state_dict
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, PreTrainedTokenizerFast

from lorakiln.models.lora import AdapterLayout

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
    config = AutoConfig.for_model(model_type, **sizes | tokens | settings)
    return AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()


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


def save(model, folder):
    model.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return folder
