"""What every command's parser has in common."""

import argparse
from collections.abc import Callable
from typing import Any, NoReturn

from gatepool.config import Config, parse_overrides
from gatepool.config.space import load_search

Options = argparse.Namespace
Result = dict[str, Any]


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def add_parser(commands: Any, name: str, summary: str, example: str) -> Parser:
    sub: Parser = commands.add_parser(
        name, help=summary, description=summary, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    sub.epilog = f"example:\n  {sub.prog} {example}"
    return sub


def add_command(
    commands: Any,
    name: str,
    summary: str,
    example: str,
    run: Callable[[Options], Result],
    show: Callable[[Result], str],
) -> Parser:
    sub = add_parser(commands, name, summary, example)
    sub.add_argument("--json", action="store_true", help="print one JSON object")
    sub.set_defaults(run=run, show=show, launches=False)
    return sub


def search_config(options: Options) -> Config:
    budget = {f"tune.{name}": value for name in ("trials", "hours") if (value := getattr(options, name)) is not None}
    return load_search(options.recipe, parse_overrides(options.settings) | budget)


def whole(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)
