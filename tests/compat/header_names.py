"""The public names in the C and C++ headers, from Clang's syntax tree."""
import json
import re
from collections.abc import Iterator
from typing import Any

from tests.compat.running import HEADERS, SOURCE
from tests.namespaces import must

Node = dict[str, Any]
C_HEADERS = [HEADERS / "tagwire/tagwire.h", SOURCE / "apps/libfabric/include/rdma/fi_ext_tagwire.h"]
FUNCTIONS = ("FunctionDecl", "CXXMethodDecl", "CXXConstructorDecl", "CXXConversionDecl")


def _trees(*words: object) -> Iterator[Node]:
    text = must("clang-19", "-fsyntax-only", f"-I{HEADERS}", "-Xclang", "-ast-dump=json", *words)
    return map(json.loads, re.split(r"(?m)(?<=^\})\n(?=\{)", text))


def _inner(node: Node, *kinds: str) -> list[Node]:
    return [each for each in node.get("inner", []) if each.get("kind") in kinds]


def _type(node: Node) -> str:
    return str(node["type"]["qualType"])


def _value(node: Node) -> str:
    return str(node["value"]) if "value" in node else _value(node["inner"][0])


def c_names() -> Iterator[str]:
    """Functions and fields with their types, and constants with their numbers."""
    for header in C_HEADERS:
        macros = must("clang-19", "-dM", "-E", header)
        for name, text in re.findall(r"(?m)^#define ((?:TW|FI_TAGWIRE)_\w+)(.*)", macros):
            is_literal = re.fullmatch(r' (\d+|".*"|\(1ULL << \d+\))', text)
            yield f"{name} ={text}" if is_literal else name
        for node in next(_trees(header))["inner"]:
            name = node.get("name", "")
            for constant in _inner(node, "EnumConstantDecl"):
                if constant["name"].startswith("TW_"):
                    yield f"{constant['name']} = {_value(constant)}"
            if not name.startswith(("tw_", "fi_tagwire_")):
                continue
            yield f"{name}: {_type(node)}" if "type" in node else f"{node.get('tagUsed', 'enum')} {name}"
            yield from (f"{name}.{field['name']}: {_type(field)}" for field in _inner(node, "FieldDecl"))


def _calls(function: Node, name: str) -> Iterator[str]:
    """One for each number of arguments that it takes, so that it may gain a parameter with a default."""
    parameters = _inner(function, "ParmVarDecl")
    for count in range(sum("init" not in each for each in parameters), len(parameters) + 1):
        const = " const" if re.search(r"\) const\b", _type(function)) else ""
        yield f"{name}({', '.join(map(_type, parameters[:count]))}){const}"


def _members(scope: Node, prefix: str, classes: dict[str, Node]) -> Iterator[str]:
    for base in scope.get("bases", []):
        if base["access"] == "public" and (inherited := classes.get(_type(base).rpartition("::")[2])):
            yield from (each for each in _members(inherited, prefix, classes) if f"::{inherited['name']}(" not in each)
    public = scope.get("tagUsed") != "class"
    for node in scope.get("inner", []):
        if node["kind"] == "AccessSpecDecl":
            public = node["access"] == "public"
        if node["kind"] in ("ClassTemplateDecl", "FunctionTemplateDecl", "VarTemplateDecl"):
            node = _inner(node, "CXXRecordDecl", "VarDecl", *FUNCTIONS)[0]
        if not public or node.get("isImplicit") or "name" not in node or "parentDeclContextId" in node:
            continue
        kind, name = node["kind"], prefix + node["name"]
        if kind == "NamespaceDecl":
            found = list(_members(node, prefix, classes))
            # A public class may inherit from one in `tw_detail`, so that namespace is read too.
            yield from found if node.get("isInline") else []
        elif kind in FUNCTIONS:
            yield from _calls(node, name)
        elif kind == "FieldDecl":
            yield f"{name}: {_type(node)}"
        elif kind in ("CXXRecordDecl", "EnumDecl"):
            classes[node["name"]] = node
            yield name
            yield from _members(node, f"{name}::", classes)
        elif kind in ("VarDecl", "TypeAliasDecl", "EnumConstantDecl"):
            yield name


def cpp_names() -> Iterator[str]:
    """What is public in the namespace `tagwire`, with the types of fields and parameters."""
    classes: dict[str, Node] = {}
    for tree in _trees("-std=c++20", "-xc++", "-Xclang", "-ast-dump-filter=tagwire", HEADERS / "tagwire/tagwire.hpp"):
        if (tree.get("kind"), tree.get("name")) == ("NamespaceDecl", "tagwire"):
            yield from _members(tree, "", classes)
