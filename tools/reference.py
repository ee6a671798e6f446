"""Teaches mkdocstrings two habits of this project's source."""

import copy
import re
from typing import Any

import griffe

_BINDING = re.compile(r"(?:(_property|classmethod)\()?(\w+)\.(\w+)\)?")


class Reference(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        """Fences each example, or Markdown would take its `>>>` for a quotation."""
        if obj.docstring:
            fenced = r"\1```pycon\n\g<0>\n\1```"
            obj.docstring.value = re.sub(r"(?m)^( *)>>>.*(\n.+)*", fenced, obj.docstring.value)

    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        """A method is bound as `sum = reductions.sum`, which would be shown as a bare attribute."""
        cls = pkg["_ragged.Ragged"]
        for name, member in [item for item in cls.members.items() if item[1].is_attribute]:
            if found := _BINDING.fullmatch(str(member.value)):
                function = pkg["_ragged"][found[2]].final_target[found[3]]
                if found[1] == "_property":
                    member.docstring, member.annotation = function.docstring, function.returns
                    member.value, member.labels = None, {"property"}
                else:
                    method = copy.copy(function)
                    method.name, method.lineno = name, member.lineno
                    method.labels = {found[1]} - {None}
                    cls.set_member(name, method)
