"""Reads XMLBIF 0.3."""

from xml.etree.ElementTree import Element, ParseError

from defusedxml import ElementTree

from bpverify.core.errors import InputError
from bpverify.models.networks.builder import NetworkBuilder
from bpverify.models.networks.network import Network


def parse_xmlbif(content: bytes) -> Network:
    """The network of an XMLBIF document. In a TABLE, the child changes fastest."""
    try:
        root = ElementTree.fromstring(content)
    except (ParseError, ValueError, LookupError) as error:
        raise InputError(f"the XML is malformed or declares entities: {error}") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].upper()
    networks = list(root.iter("NETWORK"))
    if len(networks) != 1:
        raise InputError(f"XMLBIF needs one NETWORK element, and this has {len(networks)}")
    builder = NetworkBuilder()
    for variable in networks[0].findall("VARIABLE"):
        name = _one(variable, "NAME")
        if (kind := variable.get("TYPE", "nature").lower()) in ("decision", "utility"):
            raise InputError(f"{name} is a {kind} node; influence diagrams are not supported")
        builder.variable(name, _texts(variable, "OUTCOME"))
    for each in (*networks[0].findall("DEFINITION"), *networks[0].findall("PROBABILITY")):
        numbers = _one(each, "TABLE").replace(",", " ").split()
        builder.conditional(_one(each, "FOR"), _texts(each, "GIVEN"), numbers)
    return builder.build()


def _texts(parent: Element, tag: str) -> list[str]:
    return [(each.text or "").strip() for each in parent.findall(tag)]


def _one(parent: Element, tag: str) -> str:
    texts = _texts(parent, tag)
    if len(texts) != 1:
        owner = "".join(f" for {name}" for name in _texts(parent, "FOR")[:1])
        raise InputError(f"a {parent.tag}{owner} has {len(texts)} {tag} elements, but needs one")
    return texts[0]
