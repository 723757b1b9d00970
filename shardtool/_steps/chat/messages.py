"""From a row's values to the messages and tools that a chat template takes."""

import json
from typing import Any

from shardtool._core.arrow.structs import without_nulls

Message = dict[str, Any]
Tools = list[dict[str, Any]] | None

ASSISTANT = "assistant"
_SHAREGPT_ROLES = {
    "human": "user",
    "gpt": ASSISTANT,
    "chatgpt": ASSISTANT,
    "bard": ASSISTANT,
    "bing": ASSISTANT,
    "model": ASSISTANT,
    "function_call": ASSISTANT,
    "observation": "tool",
    "function_response": "tool",
} | {role: role for role in ("system", "user", ASSISTANT, "tool")}
REASONING = ("reasoning_content", "thinking", "reasoning")


class BadConversation(ValueError):
    """Its text says what is wrong with the row."""


def messages_of(value: Any) -> list[Message]:
    found = _parsed(value, "it")
    if not found or not isinstance(found, list):
        raise BadConversation("it holds no list of messages")
    is_json = isinstance(value, str)
    return [_message(each, number, is_json) for number, each in enumerate(found, 1)]


def tools_of(value: Any) -> Tools:
    if not (tools := _parsed(value, "its tools") if value else None):
        return None
    if isinstance(tools, list) and not isinstance(value, str):
        tools = [_parsed(t, "a tool") if isinstance(t, str) else without_nulls(t) for t in tools]
    if not isinstance(tools, list) or not all(isinstance(each, dict) for each in tools):
        raise BadConversation("its tools are no list of objects")
    return tools


def _parsed(value: Any, subject: str) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError) as error:
        raise BadConversation(f"{subject} cannot be read as JSON ({error})") from None


def _message(given: Any, number: int, is_json: bool) -> Message:
    if not isinstance(given, dict):
        raise BadConversation(f"message {number} is not an object")
    message = {key: value for key, value in given.items() if value is not None}
    if len(message) == 2 and type(message.get("content")) is type(message.get("role")) is str:
        return _with_known_role(message, number)
    if not is_json:
        message = without_nulls(message)
    if "role" not in message and "from" in message:
        message = _from_sharegpt(message, number)
    if not isinstance(message.get("role"), str):
        raise BadConversation(f"message {number} has no role")
    if not message.keys() & {"content", "tool_calls", *REASONING}:
        raise BadConversation(f"message {number} has no content")
    # Templates look for the reasoning under different names, so transformers gives it two.
    if found := [message[key] for key in REASONING if key in message]:
        message = {"thinking": found[0], **message, "reasoning_content": found[0]}
    return _with_known_role(message, number)


def _with_known_role(message: Message, number: int) -> Message:
    """A template would print `Assistant` or `gpt` as a role of its own, which gets no labels."""
    role = message["role"]
    if role != ASSISTANT and _SHAREGPT_ROLES.get(role.strip().lower()) == ASSISTANT:
        raise BadConversation(f"message {number} has the role {role!r} in place of 'assistant'")
    return message


def _from_sharegpt(given: Message, number: int) -> Message:
    speaker = str(given["from"]).strip().lower()
    if speaker not in _SHAREGPT_ROLES:
        raise BadConversation(f"message {number} is from {given['from']!r}, which is no known role")
    message = {"role": _SHAREGPT_ROLES[speaker]}
    rest = {key: value for key, value in given.items() if key not in ("from", "value")}
    if "value" not in given:
        return message | rest
    if speaker != "function_call":
        return message | {"content": given["value"]} | rest
    calls = _parsed(given["value"], f"the call in message {number}")
    calls = calls if isinstance(calls, list) else [calls]
    return message | {"tool_calls": [{"type": "function", "function": c} for c in calls]} | rest
