import re
from functools import reduce

from gatepool.config import Config, parse_overrides
from gatepool.config.loading import dotted_keys
from tests.support import ROOT


def test_the_manual_lists_every_key_with_its_default():
    page = (ROOT / "docs" / "configuration.md").read_text()
    page += (ROOT / "docs" / "tuning.md").read_text().partition("## Settings")[2].partition("\n#")[0]
    listed = dict(re.findall(r"^\| `([\w.]+)` \| (?:`(.*?)` )?\|", page, re.MULTILINE))
    assert listed.keys() == set(dotted_keys(Config))
    defaults = Config(data="", out="")
    for key, value in parse_overrides(f"{key}={text}" for key, text in listed.items() if text).items():
        assert value == reduce(getattr, key.split("."), defaults), key
