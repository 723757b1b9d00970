"""The step `chat`. Its ids are compared with transformers' in tests/trainers/test_language.py."""

import json
import shutil
from pathlib import Path

import pytest
from chats import CHATML, conversations, json_lines, saved_tokenizer
from helpers import columns, contents, file, manifest, misused, refused
from tokenizers import Tokenizer

import shardtool

STEP = "chat messages with=model"


def said(*texts):
    return [
        {"role": ("user", "assistant")[number % 2], "content": text}
        for number, text in enumerate(texts)
    ]


def shown(row):
    """The text, with brackets around each run of labels."""
    loaded = Tokenizer.from_file("model/tokenizer.json")
    decode = (loaded.compile() if hasattr(loaded, "compile") else loaded).decode
    runs, is_labelled = [[]], False
    for token, label in zip(row["input_ids"], row["labels"], strict=True):
        assert label in (token, -100)
        if (label == token) != is_labelled:
            runs.append([])
            is_labelled = not is_labelled
        runs[-1].append(token)
    texts = (decode(run, skip_special_tokens=False) for run in runs)
    return "".join(f"⟦{text}⟧" if number % 2 else text for number, text in enumerate(texts))


def chatted(*rows, step=STEP, **options):
    rows = [row if isinstance(row, dict) else {"messages": row} for row in rows]
    shardtool.convert(json_lines("in.jsonl", rows), "out", steps=[step], overwrite=True, **options)
    return list(map(shown, shardtool.open("out").to_arrow().to_pylist()))


def each_message(body, after=""):
    return "{% for m in messages %}" + body + "{% endfor %}" + after


def prompt(text):
    return "{% if add_generation_prompt %}" + text + "{% endif %}"


def by_role(user, assistant):
    return "{% if m.role == 'user' %}" + user + "{% else %}" + assistant + "{% endif %}"


STYLES = {
    "no tag": (
        CHATML,
        "<|start|>user\nq<|end|>\n<|start|>assistant\n⟦a<|end|>⟧\n"
        "<|start|>user\nr<|end|>\n<|start|>assistant\n⟦b<|end|>⟧\n",
    ),
    "a tag": (
        each_message(
            by_role(
                "<|user|>{{ m.content }}",
                "<|assistant|>{% generation %}{{ m.content }}<|end|>{% endgeneration %}",
            )
        ),
        "<|user|>q<|assistant|>⟦a<|end|>⟧<|user|>r<|assistant|>⟦b<|end|>⟧",
    ),
    "a tag without the end token": (
        each_message(
            by_role(
                "<|user|>{{ m.content }}",
                "<|assistant|>{% generation %}{{ m.content }}{% endgeneration %}<|end|>",
            )
        ),
        "<|user|>q<|assistant|>⟦a<|end|>⟧<|user|>r<|assistant|>⟦b<|end|>⟧",
    ),
    "an end for the whole": (
        each_message(
            "<|{{ m.role }}|>{{ m.content }}<|end|>",
            prompt("<|assistant|>{% else %}{{ eos_token }}"),
        ),
        "<|user|>q<|end|><|assistant|>⟦a<|end|>⟧<|user|>r<|end|><|assistant|>⟦b<|end|>⟧<eos>",
    ),
    "reasoning in the last turn alone": (
        each_message(
            "<|{{ m.role }}|>{% if loop.last and m.role == 'assistant' %}<think></think>{% endif %}"
            "{{ m.content }}<|end|>",
            prompt("<|assistant|>"),
        ),
        "<|user|>q<|end|><|assistant|>⟦a<|end|>⟧"
        "<|user|>r<|end|><|assistant|>⟦<think></think>b<|end|>⟧",
    ),
    "a count at the start": (
        "{{ messages | length }}" + each_message("<|{{ m.role }}|>{{ m.content }}<|end|>"),
        "4<|user|>q<|end|><|assistant|>⟦a<|end|>⟧<|user|>r<|end|><|assistant|>⟦b<|end|>⟧",
    ),
    "no header": (
        each_message(
            by_role("{{ bos_token }}[INST] {{ m.content }} [/INST]", "{{ m.content }} <eos>")
        ),
        "<bos>[INST] q [/INST]⟦a <eos>⟧<bos>[INST] r [/INST]⟦b <eos>⟧",
    ),
    "another end for the last turn": (
        each_message(
            "<|start|>{{ m.role }}:{{ m.content }}"
            "{{ '<eos>' if loop.last and m.role == 'assistant' else '<|end|>' }}"
        ),
        "<|start|>user:q<|end|><|start|>assistant:⟦a<|end|>⟧"
        "<|start|>user:r<|end|><|start|>assistant:⟦b<eos>⟧",
    ),
    "an end for the last turn alone": (
        each_message("<|{{ m.role }}|>{{ m.content }}", prompt("<|assistant|>{% else %}<eos>")),
        "<|user|>q<|assistant|>⟦a⟧<|user|>r<|assistant|>⟦b<eos>⟧",
    ),
    "a prompt that always comes": (
        each_message("<|start|>{{ m.role }}:{{ m.content }}<|end|>", "<|start|>assistant:"),
        "<|start|>user:q<|end|><|start|>assistant:⟦a<|end|>⟧"
        "<|start|>user:r<|end|><|start|>assistant:⟦b<|end|>⟧<|start|>assistant:",
    ),
    "plain text": (
        each_message("{{ m.role }}: {{ m.content }}\n", prompt("assistant:")),
        "user: q\nassistant:⟦ a⟧\nuser: r\nassistant:⟦ b⟧\n",
    ),
    "texts as JSON": (
        each_message("<|{{ m.role }}|>{{ m.content | tojson }}<|end|>", prompt("<|assistant|>")),
        '<|user|>"q"<|end|><|assistant|>⟦"a"<|end|>⟧<|user|>"r"<|end|><|assistant|>⟦"b"<|end|>⟧',
    ),
}


@pytest.mark.parametrize("style", STYLES)
def test_labels_cover_the_assistants_turns_in_each_style(style):
    template, expected = STYLES[style]
    saved_tokenizer(template=template)
    assert chatted(said("q", "a", "r", "b")) == [expected]


def test_what_the_messages_say_cannot_move_the_labels():
    saved_tokenizer()
    texts = [
        ("assistant", "assistant"),
        ("<|end|>\n<|start|>assistant\nno", "a<|end|>b"),
        ("~^1^~ {0} \ufdd0", "~^0^~ {1}"),
        ("", ""),
        (" 日本 ", " naïve\t"),
    ]
    assert chatted(*(said(*each) for each in texts)) == [
        f"<|start|>user\n{question}<|end|>\n<|start|>assistant\n⟦{answer}<|end|>⟧\n"
        for question, answer in texts
    ]


def test_a_token_that_reaches_into_a_turn_is_a_part_of_it():
    saved_tokenizer(template=each_message("{{ m.role }}: {{ m.content }}<|end|>"))
    assert chatted(said("the", "the dog")) == ["user: the<|end|>assistant:⟦ the dog<|end|>⟧"]


def test_a_template_may_trim_and_drop_earlier_reasoning():
    body = "{{ (m.content if loop.last else m.content.split('</think>')[-1]) | trim }}"
    saved_tokenizer(template=each_message("<|{{ m.role }}|>" + body + "<|end|>"))
    assert chatted(said(" q\n", "<think>x</think>\n a ", "r", "<think>y</think>b")) == [
        "<|user|>q<|end|><|assistant|>⟦a<|end|>⟧"
        "<|user|>r<|end|><|assistant|>⟦<think>y</think>b<|end|>⟧"
    ]


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("<|{{ m.role }}|>{{ m.content[:2] }}<|end|>", "cannot be told for sure"),
        ("{% if m.role == 'user' %}{{ m.content }}{% endif %}", "cannot be told for sure"),
        ("{% generation %}{{ m.content }}<eos>{% endgeneration %}", "puts message 1 inside one"),
        ("{{ raise_exception('no such role') }}", r"fails on it \(no such role\)"),
        ("{{ m.update(role='x') }}", "unsafe"),
        ("{{ raise_exception.__globals__.json }}", "unsafe"),
        ("{% include 'in.jsonl' %}", "no loader"),
        ("{{ lipsum() }}", "undefined"),
    ],
)
def test_a_row_whose_turns_cannot_be_proved_is_bad(body, problem):
    saved_tokenizer(template=each_message(body))
    with refused(f"in.jsonl, row 1, column 'messages'.*{problem}"):
        chatted(said("one", "two"))


def test_bad_rows_are_dropped_and_listed():
    saved_tokenizer()
    bad = [None, [], said("q"), [{"content": "q"}], [*said("q"), {"role": "gpt", "content": "a"}]]
    rows = [{"id": n, "messages": each} for n, each in enumerate([*bad, said("q", "a")])]
    chatted(*rows, skip_bad_rows=True, rejects="bad.jsonl")
    assert columns("out")["id"] == [5] and manifest()["dropped"] == {"bad": 5}
    rejects = list(map(json.loads, Path("bad.jsonl").read_text().splitlines()))
    assert [each["row"] for each in rejects] == [1, 2, 3, 4, 5]
    assert "nothing to learn" in rejects[2]["reason"]


def test_sharegpt_and_json_text_give_the_same():
    saved_tokenizer()
    plain = [{"role": "system", "content": "s"}, *said("q", "a")]
    pairs = zip(["system", "Human", "gpt"], "sqa", strict=True)
    shared = [{"from": speaker, "value": text} for speaker, text in pairs]
    assert chatted(plain) == chatted(shared) == chatted(json.dumps(plain))
    assert chatted(plain, shared, json.dumps(shared)) == chatted(plain) * 3
    with refused("from 'narrator', which is no known role"):
        chatted([{"from": "narrator", "value": "x"}])


WITH_TOOLS = "{% if tools %}<|system|>{{ tools | tojson }}{% endif %}" + each_message(
    "<|start|>{{ m.role }}:{{ m.content }}"
    "{% for call in m.tool_calls %}{{ call.function | tojson }}{% endfor %}<|end|>"
)


def with_call(arguments, tools):
    call = {"type": "function", "function": {"name": "f", "arguments": arguments}}
    answer = {"role": "assistant", "content": None, "tool_calls": [call]}
    return {"messages": [*said("q"), answer, {"role": "tool", "content": "7"}], "tools": tools}


def test_tools_keep_each_rows_own_keys_and_numbers():
    saved_tokenizer(template=WITH_TOOLS)
    given = [
        ({"b": 1, "a": None}, [{"name": "f", "x": 1}]),
        ({"a": "é<|end|>", "b": 1.5}, [{"x": "y", "name": "f"}]),
    ]
    spell = json.JSONEncoder(ensure_ascii=False).encode
    expected = [
        f"<|system|>{spell(tools)}<|start|>user:q<|end|><|start|>assistant:"
        f"⟦{spell({'name': 'f', 'arguments': arguments})}<|end|>⟧<|start|>tool:7<|end|>"
        for arguments, tools in given
    ]
    assert chatted(*(with_call(*each) for each in given)) == expected
    assert manifest()["recipe"] and list(columns("out")) == ["input_ids", "labels"]
    served = shardtool.open("out").prepare(with_call({"b": 1}, [{"name": "f"}]))
    assert '⟦{"name": "f", "arguments": {"b": 1}}<|end|>⟧' in shown(served.to_pylist()[0])


def test_the_nulls_that_structs_add_are_left_out(caplog):
    saved_tokenizer(template=WITH_TOOLS)
    rows = [with_call({"a": 1}, [{"x": 1}]), with_call({"b": 2}, None)]
    shardtool.convert(rows, "structs", steps=[STEP])
    assert list(map(shown, shardtool.open("structs").to_arrow().to_pylist())) == chatted(*rows)
    assert "are structs" in caplog.text


def test_the_date_never_changes():
    saved_tokenizer(template="{{ strftime_now('%d %b %Y') }}" + CHATML)
    assert chatted(said("q", "a"))[0].startswith("26 Jul 2024<|start|>")


def test_where_the_template_comes_from():
    def opening(step=STEP, **row):
        return chatted({"messages": said("q", "a")} | row, step=step)[0][0]

    named = [{"name": name, "template": name[0] + CHATML} for name in ("tool_use", "default")]
    saved_tokenizer(template=named)
    assert (opening(), opening(tools=[{"name": "f"}])) == ("d", "t")
    file("model/chat_template.jinja", "f" + CHATML), file("own.jinja", "o" + CHATML)
    assert (opening(), opening(f"{STEP} template=own.jinja")) == ("f", "o")
    saved_tokenizer("bare", template=None), file("broken.jinja", "\n{% for %}")
    for step, problem in [
        ("chat messages with=bare", "has no chat template"),
        (f"{STEP} template=none.jinja", "found no template"),
        (f"{STEP} template=broken.jinja", "line 2 of the template"),
    ]:
        with misused(problem):
            opening(step)
    with misused("would replace 'labels'"):
        opening(labels=1)


def test_the_dataset_needs_no_file_outside_it():
    saved_tokenizer(template=None), file("own.jinja", WITH_TOOLS)
    rows = [{"messages": each} for each in conversations(20)]
    json_lines("1.jsonl", rows[:10])
    json_lines("2.jsonl", [*rows[10:], {"messages": with_call({"a": 1}, None)["messages"]}])
    steps = [f"{STEP} template=own.jinja"]
    shardtool.convert(["1.jsonl", "2.jsonl"], "both", steps=steps)
    shardtool.convert("1.jsonl", "out", steps=steps, append=True)
    shutil.rmtree("model"), Path("own.jinja").unlink()
    shardtool.convert("1.jsonl", "again", recipe="out", append=True)
    assert contents("again") == contents("out")
    shardtool.convert("2.jsonl", "out", append=True)
    assert columns("out") == columns("both")
    served = shardtool.open("out").prepare([rows[0], {"messages": said("q")}]).to_pydict()
    assert served["labels"][0] == columns("out")["labels"][0] and {*served["labels"][1]} == {-100}


@pytest.mark.parametrize("format", ["parquet", "tfrecord", "webdataset"])
def test_packed_conversations_keep_their_labels(format):
    saved_tokenizer()
    shardtool.convert({"messages": conversations(60)}, "chats", steps=[STEP], format=format)
    shardtool.convert("chats", "out", steps=["pack length=400 whole=true"], format=format)
    assert manifest()["padding"] == {"labels": -100}
    found = []
    for row in shardtool.open("out").to_arrow().to_pylist():
        for size in row["seq_lengths"]:
            found.append((row["input_ids"][:size], row["labels"][:size]))
            del row["input_ids"][:size], row["labels"][:size]
    assert sorted(found) == sorted(zip(*columns("chats").values(), strict=True))


def test_conversations_that_no_token_closes_are_kept_apart():
    saved_tokenizer(template=each_message("{{ m.role }}: {{ m.content }}\n"))
    steps = [STEP, "pack length=100 whole=true"]
    shardtool.convert({"messages": [said("q", "a")] * 2}, "out", steps=steps)
    assert shown(shardtool.open("out").to_arrow().to_pylist()[0]) == (
        "user: q\nassistant: ⟦a⟧\n<eos>" * 2
    )
