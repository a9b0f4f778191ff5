"""Messages name the command line's options. This rewords them for a user who has none."""

import re

_STUDY_OPTIONS = ("since", "until", "split", "paper-filter")
_SETTINGS = {
    "--set ": "",
    "--accept-data-change": "accept_data_change=true",
    "--user-attributes": "`user_attributes`",
    **{f"--{key}": f"`{key}`" for key in ("data", "history", "items", "name")},
    **{f"--{key}": f"`study.{key.replace('-', '_')}`" for key in _STUDY_OPTIONS},
}
_OPTION = re.compile(rf"(?<![^\s(])({'|'.join(_SETTINGS)})(?:(?<= )|(?![\w-]))")


def as_settings(message: str) -> str:
    """With each option as the setting that it stands for, in a trigger or the project file."""
    return _OPTION.sub(lambda option: _SETTINGS[option[0]], message)
