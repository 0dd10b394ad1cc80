"""Seeded damage to a file: to its bytes, or to its structure, which gets further into a parser."""

import contextlib
import io
import json
import re
import struct
import zipfile

_NUMBERS = (0, 1, 2, 3, 4, 5, 7, 16, 255, 1000, -1, -2, -5, 2**16, 2**31 - 1, 2**31, -(2**31))
_NUMBERS += (2**32, 2**40, 2**63 - 1, -(2**63))
_FLOATS = 0.0, -1.0, 0.5, 1e-40, 1e9, 3e38, float("inf"), -float("inf"), float("nan")
_VALUES = (*_NUMBERS, *_FLOATS, 10**400, None, True, "", "x", "é\ud800", "\0", [], {}, [[]], [None])
_WORDS = ("", "0.5", "1e999", "nan", "9" * 5000, "²", "٣", '"', "'", "?", "{", "[" * 2000, "\n")
_TOKEN = re.compile(r'"[^"\n]*"|-?\d+(?:\.\d+)?|[%@#]?[A-Za-z_][\w.]*|\s+|.')
_EMBEDDED_JSON = re.compile(rb'\{"[ -~]{40,}\}(?=\0)')


def damaged(content, random):
    """`random` is a `random.Random`."""
    if random.random() < 0.05:
        return content[: random.randrange(len(content))]
    if random.random() < 0.15:
        return _bytes(content, random)
    for _ in range(random.choice([1, 1, 1, 2, 3])):
        content = _structure(content, random)
    return content


def _structure(content, random):
    if content.startswith(b"PK"):
        return _archive(content, random)
    if content.startswith(b"\x93NUMPY") and random.random() < 0.8:
        return _array_header(content, random)
    with contextlib.suppress(ValueError, RecursionError):
        return json.dumps(_json(json.loads(content), random)).encode()
    with contextlib.suppress(UnicodeDecodeError):
        if not re.search(b"[\0-\x08\x0e-\x1f]", content):
            return _text(content.decode(), random).encode()
    if fields := _fields(content):
        return _protobuf(fields, random)
    if (found := _EMBEDDED_JSON.search(content)) and random.random() < 0.6:
        with contextlib.suppress(ValueError):
            text, room = json.dumps(_json(json.loads(found[0]), random)).encode(), len(found[0])
            squeezed = b"".join(text.rsplit(b" ", max(len(text) - room, 0)))
            return content.replace(found[0], squeezed.ljust(room)[:room])
    return _words(content, random)


def _bytes(content, random):
    data = bytearray(content or b"\0")
    for _ in range(random.randint(1, 3)):
        place = random.randrange(len(data))
        data[place] = random.choice([0, 1, 127, 128, 255, data[place] ^ 1 << random.randrange(8)])
    return bytes(data)


def _words(content, random):
    """In a flatbuffer or an object file, small whole numbers steer: counts, offsets and codes."""
    if len(content) < 8:
        return _bytes(content, random)
    for _ in range(200):
        reach = random.choice([len(content), len(content), min(len(content), 1024)])
        place = random.randrange(reach - 3) // 4 * 4
        place = random.choice([place, (len(content) - 4 - place) // 4 * 4])
        old = int.from_bytes(content[place : place + 4], "little")
        if 0 < old < max(len(content), 2**17):
            break
    new = random.choice([random.choice(_NUMBERS), old + random.choice([-4, -1, 1, 4]), old * 2])
    return content[:place] + (new % 2**32).to_bytes(4, "little") + content[place + 4 :]


def _archive(content, random):
    """Its checksums would turn nearly every change of the whole away."""
    made = io.BytesIO()
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as old:
            members = {name: old.read(name) for name in old.namelist()}
    except zipfile.BadZipFile:
        return content
    if members:
        weights = [len(data) * 8 if n.endswith(".json") else 500 for n, data in members.items()]
        (chosen,) = random.choices([*members], [weight + 1 for weight in weights])
        members[chosen] = _structure(members[chosen], random)
        if random.random() < 0.05:
            del members[random.choice([*members])]
    with zipfile.ZipFile(made, "w") as new:
        for name, data in members.items():
            new.writestr(zipfile.ZipInfo(name), data)
    return made.getvalue()


def _array_header(content, random):
    end = 10 + int.from_bytes(content[8:10], "little")
    header = content[10:end].decode("latin1")
    types = "<f2", ">f4", "<f16", "|b1", "<u8", "<c8", "|O", "<U1", "|V0", "<M8", "(2,)f4"
    retyped = re.sub(r"'[<|]\w+'", repr(random.choice(types)), header)
    header = (retyped if random.random() < 0.3 else _text(header, random)).encode()
    return content[:8] + len(header).to_bytes(2, "little") + header + content[end:]


def _text(text, random):
    """A line or a token goes, repeats, or gives way to another of its kind."""
    by_lines = random.random() < 0.15
    parts = (text.splitlines(keepends=True) if by_lines else _TOKEN.findall(text)) or [""]
    places = [n for n, part in enumerate(parts) if part.strip(" ,:=()[]{}<>")]
    place = random.choice(places) if places and random.random() < 0.9 else 0
    place = random.randrange(len(parts)) if random.random() < 0.15 else place
    old = parts[place]

    def kind(part):
        return re.sub(r"[a-zA-Z]", "a", re.sub(r"[\d-]", "0", part[:1]))

    if random.random() < 0.25:
        parts[place] = random.choice([old * 2, "", random.choice(_WORDS)])
    elif re.search(r"\d", old) and not by_lines and (kind(old) == "0" or random.random() < 0.5):
        digits = random.choice([*re.finditer(r"\d+", old)])
        parts[place] = f"{old[: digits.start()]}{random.choice(_NUMBERS)}{old[digits.end() :]}"
    else:
        parts[place] = random.choice([part for part in parts if kind(part) == kind(old)])
    return "".join(parts)


def _json(document, random):
    """A value goes, repeats, or gives way to another."""
    root, places = [document], []
    holders = [root]
    for holder in holders:
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            places.append((holder, key))
            holders += [holder[key]] * isinstance(holder[key], dict | list)
    (holder, key), chance = random.choice(places), random.random()
    old = holder[key]
    if chance < 0.15 and holder is not root:
        del holder[key]
    elif chance < 0.25 and isinstance(holder, list):
        holder.insert(key, old)
    elif chance < 0.25:
        holder[_text(key, random)] = holder.pop(key)
    elif chance < 0.55:
        alike = [each[own] for each, own in places if type(each[own]) is type(old)]
        holder[key] = json.loads(json.dumps(random.choice(alike)))
    elif chance < 0.75 and isinstance(old, str | int):
        holder[key] = _text(old, random) if isinstance(old, str) else random.choice(_NUMBERS)
    else:
        holder[key] = random.choice(_VALUES)
    return root[0]


def _fields(data):
    """A protobuf message as [tag, value] pairs, with any that it holds likewise; or None."""
    stream, fields = io.BytesIO(data), []

    def number():
        value = 0
        for shift in range(0, 70, 7):
            (byte,) = stream.read(1)
            value |= (byte & 127) << shift
            if byte < 128:
                return value
        raise ValueError

    try:
        while stream.tell() < len(data):
            if not 8 <= (tag := number()) < 256:
                return None
            if tag & 7 == 0:
                fields.append([tag, number()])
                continue
            size = number() if tag & 7 == 2 else {1: 8, 5: 4}[tag & 7]
            if size > len(data) - stream.tell():
                return None
            value = stream.read(size)
            is_message = tag & 7 == 2 and not re.fullmatch(b"[ -~]*", value)
            fields.append([tag, (is_message and _fields(value)) or value])
    except (ValueError, KeyError):
        return None
    return fields


def _varint(value):
    value %= 2**64
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _encoded(fields):
    parts = []
    for tag, value in fields:
        data = _encoded(value) if isinstance(value, list) else value
        data = _varint(data) if tag & 7 == 0 else data
        parts += [_varint(tag), _varint(len(data)) if tag & 7 == 2 else b"", data]
    return b"".join(parts)


def _protobuf(fields, random):
    """A field goes, repeats, takes an extreme value, or takes that of another with its path."""
    places = [(fields, field, (field[0],)) for field in fields]
    for _, (_, value), path in places:
        places += [(value, f, (*path, f[0])) for f in value] if isinstance(value, list) else []
    (holder, field, path), chance = random.choice(places), random.random()
    tag, old = field
    if chance < 0.15:
        holder.remove(field)
    elif chance < 0.25:
        holder.append([tag, old])
    elif tag & 7 == 0:
        field[1] = random.choice([*_NUMBERS, old + 1, old - 1, random.randrange(30)])
    elif tag & 7 == 5:
        field[1] = struct.pack("<f", random.choice(_FLOATS))
    elif isinstance(old, bytes) and not re.fullmatch(b"[ -~]*", old):
        number = struct.pack("<q", random.choice(_NUMBERS))
        new = random.choice([number, number, number[:4], struct.pack("<f", random.choice(_FLOATS))])
        place = random.randrange(len(old)) // len(new) * len(new)
        field[1] = (old[:place] + new + old[place + len(new) :])[: len(old)]
    else:
        other = random.choice([each[1] for _, each, own in places if own == path])
        other = _encoded(other) if isinstance(other, list) else other
        is_kept = tag & 7 == 1 or random.random() < 0.85
        field[1] = other if is_kept else random.choice([b"", b"\xff", b"x"])
    return _encoded(fields)
