"""Windows' access control lists, which do the work of a file's owner and mode elsewhere."""

import sys

assert sys.platform == "win32"

import ctypes
import struct
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

_advapi32 = ctypes.WinDLL("advapi32", use_last_error=True)
# The names of these numbers are those of Windows' headers.
_OWNER_SECURITY_INFORMATION, _DACL_SECURITY_INFORMATION = 1, 4
_ACCESS_DENIED_ACE_TYPE, _INHERIT_ONLY_ACE = 1, 8
_TOKEN_USER, _CURRENT_PROCESS_TOKEN = 1, ctypes.c_void_p(-4)
# To write or append, to delete it or what it holds, to change its list or its owner; and the
# generic rights that include those.
_CHANGING_RIGHTS = 0x2 | 0x4 | 0x10000 | 0x40 | 0x40000 | 0x80000 | 0x10000000 | 0x40000000
# The system, the administrators, and whoever owns the file.
_TRUSTED = {"S-1-5-18", "S-1-5-32-544", "S-1-3-4"}


def is_private(path: Path) -> bool:
    """Whether only this user and the administrators may change a file or a folder."""
    descriptor = _descriptor(path, _OWNER_SECURITY_INFORMATION | _DACL_SECURITY_INFORMATION)
    owner, entries = struct.unpack_from("<4xI8xI", descriptor)
    if not owner or not entries:  # As on a FAT disk, where anyone may do anything.
        return False
    writers = {_account(descriptor, owner), *_writers(descriptor, entries)}
    return writers <= {_user(), *_TRUSTED}


def copy(old: Path, new: Path) -> None:
    descriptor = _descriptor(old, _DACL_SECURITY_INFORMATION)
    if not _advapi32.SetFileSecurityW(str(new), _DACL_SECURITY_INFORMATION, descriptor):
        raise ctypes.WinError(ctypes.get_last_error())


def _descriptor(path: Path, parts: int) -> bytes:
    """A SECURITY_DESCRIPTOR_RELATIVE, whose head has the offsets of its owner and of its list."""
    return _answer(_advapi32.GetFileSecurityW, str(path), parts)


def _writers(descriptor: bytes, start: int) -> Iterator[str]:
    """The accounts to which the list at this offset grants a right to change the file."""
    (count,), offset = struct.unpack_from("<4xH", descriptor, start), start + 8
    for _ in range(count):
        kind, flags, size, rights = struct.unpack_from("<BBHI", descriptor, offset)
        grants = kind != _ACCESS_DENIED_ACE_TYPE and not flags & _INHERIT_ONLY_ACE
        if grants and rights & _CHANGING_RIGHTS:
            yield _account(descriptor, offset + 8)
        offset += size


@cache
def _user() -> str:
    """The answer is a record of a pointer and some flags, and then the SID that it points to."""
    answer = _answer(_advapi32.GetTokenInformation, _CURRENT_PROCESS_TOKEN, _TOKEN_USER)
    return _account(answer, struct.calcsize("2P"))


def _account(data: bytes, offset: int) -> str:
    """The SID at this offset, as text."""
    revision, count, authority = struct.unpack_from("BB6s", data, offset)
    parts = struct.unpack_from(f"<{count}I", data, offset + 8)
    return "-".join(map(str, ["S", revision, int.from_bytes(authority), *parts]))


def _answer(function: Callable[..., int], *question: object) -> bytes:
    """Of a function whose last arguments are a buffer, its size, and the size that it needs."""
    size = ctypes.c_uint32()
    function(*question, None, 0, ctypes.byref(size))
    answer = ctypes.create_string_buffer(size.value)
    if not function(*question, answer, size, ctypes.byref(size)):
        raise ctypes.WinError(ctypes.get_last_error())
    return answer.raw
