"""`${NAME}` and `${NAME:-default}` in an environment table. Protocols store the name, never the value."""

import re
from collections.abc import Mapping

from watchbill.protocols.errors import Refusal

TEMPLATE = re.compile(r"\$\{(?P<name>[A-Za-z_]\w*)(?::-(?P<default>.*))?\}", re.DOTALL)


def expand(table: Mapping[str, str], host: Mapping[str, str], owner: str) -> dict[str, str]:
    expanded = dict(table)
    for key, value in table.items():
        if template := TEMPLATE.fullmatch(value):
            name = template["name"]
            found = host.get(name, template["default"])
            if found is None:
                raise Refusal(
                    f"`{owner}.{key}` needs the variable {name}, which is not set.",
                    f"Export {name} in this shell, or give a default: ${{{name}:-value}}.",
                )
            expanded[key] = found
    return expanded
