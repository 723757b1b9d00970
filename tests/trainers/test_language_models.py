"""Tokens, labels and packed rows, beside transformers and TRL. Run with `make test-trainers`."""

import json
from pathlib import Path

import pytest
from chats import SPECIAL, conversations, json_lines, saved_tokenizer
from helpers import columns

import shardtool

pytestmark = pytest.mark.trainers
SMOLLM2, GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"
TEXTS = ["the dog", "<eos> a<|endoftext|>", "  Naïve 日本  12\n\n  3x", "", "a <new> <pad>b"]


def loaded(name):
    from huggingface_hub import try_to_load_from_cache
    from transformers import AutoTokenizer

    if "/" in name and not isinstance(try_to_load_from_cache(name, "tokenizer.json"), str):
        pytest.skip(f"{name} is not in Hugging Face's cache")
    return AutoTokenizer.from_pretrained(name)


def assert_same_ids(name):
    expected = loaded(name)(TEXTS)["input_ids"]
    shardtool.convert({"text": TEXTS}, "out", tokenize={"text": name}, overwrite=True)
    assert columns("out")["text"] == expected


@pytest.mark.parametrize(
    "config",
    [
        {"split_special_tokens": True},
        {"add_bos_token": True, "add_prefix_space": True},
        {"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": True},
        {"additional_special_tokens": ["<new>"], "pad_token": "<pad>"},
        {"added_tokens_decoder": {"0": {"content": "<eos>", "rstrip": True, "special": True}}},
    ],
    ids=lambda config: next(iter(config)),
)
def test_the_settings_of_a_saved_tokenizer_count(config):
    assert_same_ids(saved_tokenizer(**config))


def test_the_classes_of_bert_and_llama_build_their_own():
    from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

    def save(tokenizer, **config):
        Path("own").mkdir(exist_ok=True)
        tokenizer.save("own/tokenizer.json")
        Path("own/tokenizer_config.json").write_text(json.dumps(config))
        return "own"

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "naive", "Naïve", "the", "日"]
    bert = Tokenizer(models.WordPiece({w: n for n, w in enumerate(words)}, unk_token="[UNK]"))
    bert.normalizer = normalizers.BertNormalizer(lowercase=True)
    bert.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    bert.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    assert_same_ids(save(bert, tokenizer_class="BertTokenizer", do_lower_case=False))

    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{n:02X}>" for n in range(256)), "▁", "a", "▁a"]
    vocabulary = {piece: n for n, piece in enumerate(pieces)}
    llama = Tokenizer(models.BPE(vocabulary, [("▁", "a")], byte_fallback=True))
    llama.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    for legacy in (True, False):
        assert_same_ids(
            save(llama, tokenizer_class="LlamaTokenizer", legacy=legacy, eos_token="<eos>")
        )


@pytest.mark.parametrize("name", [SMOLLM2, GPT2])
def test_real_tokenizers_by_name_and_as_saved(name):
    assert_same_ids(name)
    tokenizer = loaded(name)
    tokenizer.save_pretrained("saved")
    assert_same_ids("saved")
    shardtool.convert({"text": ["a"]}, "packed", tokenize={"text": name}, pack=2)
    assert columns("packed")["text"] == [[*tokenizer("a")["input_ids"], tokenizer.eos_token_id]]


def test_smollm2s_own_template_gets_the_mask_of_one_with_tags():
    tokenizer, given = loaded(SMOLLM2), conversations(200)
    turn = "{{'<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>' + '\n'}}"
    tagged = tokenizer.chat_template.replace(
        turn,
        "{% if message.role != 'assistant' %}" + turn + "{% else %}<|im_start|>assistant\n"
        "{% generation %}{{ message.content }}<|im_end|>{% endgeneration %}{{ '\n' }}{% endif %}",
    )
    marked = tokenizer.apply_chat_template(
        given, chat_template=tagged, return_assistant_tokens_mask=True
    )
    shardtool.convert({"messages": given}, "out", steps=[f"chat messages with={SMOLLM2}"])
    found = columns("out")
    assert found["input_ids"] == tokenizer.apply_chat_template(given)["input_ids"]
    assert [[int(n != -100) for n in row] for row in found["labels"]] == marked["assistant_masks"]


@pytest.mark.parametrize("family", ["qwen3", "llama3_1", "phi3"])
def test_real_templates_with_tools_give_the_ids_of_transformers(family):
    trl = pytest.importorskip("trl")
    template = Path(trl.__file__).with_name("chat_templates").joinpath(f"{family}.jinja")
    extra = ["<|im_start|>", "<|im_end|>", "<|eot_id|>", "<|start_header_id|>", "<|end_header_id|>"]
    saved_tokenizer(template=template.read_text(), additional_special_tokens=extra)
    rows = [{"messages": each, "tools": None} for each in conversations(10)]
    for arguments in ({"b": 1, "a": None}, {"a": "é", "b": 1.5}) if family != "phi3" else ():
        call = {"type": "function", "function": {"name": "f", "arguments": arguments}}
        question, answer = conversations(1, seed=1)[0][-2:]
        steps = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": '"7"'}]
        tool = {"type": "function", "function": {"name": "f", "parameters": arguments}}
        rows.append({"messages": [question, *steps, answer], "tools": [tool]})
    shardtool.convert(json_lines("in.jsonl", rows), "out", steps=["chat messages with=model"])
    tokenizer, found = loaded("model"), columns("out")
    for row, ids, labels in zip(rows, found["input_ids"], found["labels"], strict=True):
        assert ids == tokenizer.apply_chat_template(row["messages"], row["tools"])["input_ids"]
        learnt = tokenizer.decode([each for each in labels if each != -100])
        answers = [each for each in row["messages"] if each["role"] == "assistant"]
        assert sum(map(learnt.count, ["<|im_end|>", "<|eot_id|>", "<|end|>"])) == len(answers)
        assert all(each.get("content", '"f"').strip() in learnt for each in answers)
        assert "assistant" not in learnt and "user" not in learnt


def packed_chats():
    saved_tokenizer()
    source = json_lines("in.jsonl", ({"messages": each} for each in conversations(120)))
    shardtool.convert(
        source, "out", steps=["chat messages with=model", "pack length=384 whole=true"]
    )


def small_model():
    from transformers import LlamaConfig, LlamaForCausalLM, set_seed

    set_seed(0)
    vocabulary = json.loads(Path("model/tokenizer.json").read_text())["model"]["vocab"]
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    ends = {"eos_token_id": SPECIAL.index("<eos>"), "bos_token_id": SPECIAL.index("<bos>")}
    return LlamaForCausalLM(
        LlamaConfig(vocab_size=len(vocabulary), num_hidden_layers=1, **sizes, **ends)
    )


TRAINING = {
    "output_dir": "trained",
    "max_steps": 12,
    "logging_steps": 3,
    "learning_rate": 0.02,
    "per_device_train_batch_size": 2,
    "disable_tqdm": True,
    "report_to": [],
    "save_strategy": "no",
    "use_cpu": True,
}


def assert_learns(trainer):
    trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    assert losses[-1] < 0.8 * losses[0]


def test_trainer_learns_from_the_flattening_loader():
    from transformers import Trainer, TrainingArguments

    packed_chats()
    rows = shardtool.open("out").to_torch(
        None, shuffle=True, flatten=True, pad_to=384, world_size=1
    )
    assert_learns(Trainer(small_model(), TrainingArguments(**TRAINING), train_dataset=rows))


def test_trl_learns_from_the_parquet_files():
    import datasets

    trl = pytest.importorskip("trl")
    packed_chats()
    rows = datasets.load_dataset("parquet", data_files="out/*.parquet", cache_dir="cache")["train"]
    config = trl.SFTConfig(**TRAINING, padding_free=True, max_length=None, bf16=False)
    trainer = trl.SFTTrainer(
        small_model(), config, train_dataset=rows, processing_class=loaded("model")
    )
    batch = trainer.data_collator([trainer.train_dataset[0]])
    assert batch["labels"][0].tolist() == rows[0]["labels"]
    assert (batch["position_ids"] == 0).sum() == len(rows[0]["seq_lengths"])
    assert_learns(trainer)
