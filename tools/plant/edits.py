"""Puts bugs into source text, each behind its own switch.

An edit only adds text around the product's, so with every switch off the code does what the product does.
"""

from dataclasses import dataclass
from typing import Literal

# Names the one switch that is on.
VARIABLE = "PLANTED_BUG"
SCRIPT_LOADER = "sdk/redis/src/script.rs"


@dataclass(frozen=True)
class Edit:
    kind: Literal["swap", "before", "after"]
    file: str
    old: str
    new: str
    within: str


def swap(file: str, old: str, new: str, within: str = "") -> Edit:
    """Evaluates `new` in place of `old`, which is a whole expression, or a Rust statement with its semicolon.

    The file must hold `old` exactly once. If it has several, `within` gives more of the text around this one.
    """
    return Edit("swap", file, old, new, within or old)


def before(file: str, old: str, new: str) -> Edit:
    """Runs the statements `new` before the statement that begins with `old`."""
    return Edit("before", file, old, new, old)


def after(file: str, old: str, new: str) -> Edit:
    """Runs the statements `new` after `old`, which ends a statement or opens a block."""
    return Edit("after", file, old, new, old)


class OutdatedError(Exception):
    """The source no longer has the text that an edit expects."""


def wrapping(edit: Edit, switch: str) -> tuple[str, str]:
    """What goes before and after the edit's old text."""
    if edit.file.endswith(".lua"):
        on = f"'{switch}' == '${VARIABLE}'"
        block = f" if {on} then {edit.new} end "
        choice = (f"(function() if {on} then return {edit.new} end return ", " end)()")
    else:
        on = (
            "({ static ON: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| "
            f'std::env::var("{VARIABLE}").is_ok_and(|it| it == "{switch}")); *ON }})'
        )
        block = f" if {on} {{ {edit.new} }} "
        opening, closing = ("", "") if edit.old.endswith(";") else ("(", ")")
        choice = (f"{opening}{block}else {{ ", f" }}{closing}")
    return {"swap": choice, "before": (block, ""), "after": ("", block)}[edit.kind]


def apply(text: str, edits: dict[str, Edit]) -> str:
    """Returns a file's text with its edits, given by switch. One may lie inside another."""
    additions: list[tuple[tuple[int, ...], str]] = []
    for order, (switch, edit) in enumerate(edits.items()):
        if text.count(edit.within) != 1 or edit.within.count(edit.old) != 1:
            raise OutdatedError(f"{switch}: {edit.file} must hold this exactly once: {edit.within}")
        start = text.index(edit.within) + edit.within.index(edit.old)
        end = start + len(edit.old)
        opening, closing = wrapping(edit, switch)
        # At one place, swaps close from the inside, then come statements, then swaps open from the outside.
        rank = 1 if edit.kind == "swap" else 0
        additions += [((start, rank, -end, order), opening), ((end, -rank, -start, -order), closing)]
    for (place, *_), addition in sorted(additions, reverse=True):
        text = text[:place] + addition + text[place:]
    return text


def lua_switches(text: str) -> str:
    """Lua has no environment, so the Rust that loads a script writes the variable's value into it."""
    old = "pub fn new(source: &str) -> Self {"
    if text.count(old) != 1:
        raise OutdatedError(f"{SCRIPT_LOADER} must hold this exactly once: {old}")
    value = f'std::env::var("{VARIABLE}").unwrap_or_default()'
    return text.replace(old, f'{old} let source = &*source.replace("${VARIABLE}", &{value});')
