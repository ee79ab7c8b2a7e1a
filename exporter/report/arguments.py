"""What is kept of a benchmark's command line. Any word can be a key, so few are kept."""

import re
from collections.abc import Sequence
from pathlib import PurePath

HIDDEN = "..."
MOST_WORDS = 100
_FLAG = re.compile(r"-[A-Za-z]|--[a-z]{1,16}\d?([-_][a-z]{1,16}\d?){0,6}")
_SECRET = re.compile(r"key|token(?!s|izer)|secret|pass|auth|header|cred|cookie|pin|user|-[A-Za-z]$")
_NUMBER = re.compile(r"\d{1,7}(\.\d{1,6})?|inf")
_CHOICE = re.compile(r"--(.*[-_])?(backend|dataset[-_]name|distribution|mode)")
_WORD = re.compile(r"[a-z][a-z_-]{0,31}")
_PROGRAM = re.compile(r"[\w.+-]{1,64}", re.ASCII)


def recorded(command: Sequence[str]) -> tuple[str, list[str]]:
    """The program's name, and its flags with those values that are numbers or plain choices."""
    program, *words = command
    names = [PurePath(program).name]
    if re.fullmatch(r"python[\d.]*|(ba)?sh", names[0]):
        if words[:1] == ["-m"] and words[1:]:
            names, words = [*names, "-m", words[1]], words[2:]
        elif words and words[0].endswith((".py", ".sh")):
            names, words = [*names, PurePath(words[0]).name], words[1:]
    kept, flag = [], ""
    for word in words[:MOST_WORDS]:
        name, equals, value = word.partition("=")
        is_value = flag.startswith("--") and bool(_SECRET.search(flag))
        if _FLAG.fullmatch(name) and not is_value:
            kept.append(f"{name}={_value(name, value)}" if equals else name)
            flag = "" if equals else name
        else:
            kept.append(_value(flag, word))
            flag = ""
    return " ".join(each if _PROGRAM.fullmatch(each) else HIDDEN for each in names), kept


def _value(flag: str, value: str) -> str:
    is_plain = _NUMBER.fullmatch(value) or (_CHOICE.fullmatch(flag) and _WORD.fullmatch(value))
    return value if flag and is_plain and not _SECRET.search(flag) else HIDDEN
