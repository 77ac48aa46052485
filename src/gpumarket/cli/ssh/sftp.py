"""SFTP on a job's whole file system, by the commands that coreutils and BusyBox have in common."""

import errno
import os
import posixpath
import stat
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any, NoReturn

import asyncssh
from asyncssh import SFTPAttrs, SFTPName

from gpumarket.cli.ssh.async_session import OpenSession
from gpumarket.cli.ssh.remote_shell import RemoteShell, quote, word

_BLOCK_BYTES = 4 * 2**20  # Read ahead and written behind, since each command costs a round trip.
_STAT = b"stat -c '%f %s %u %g %X %Y %h/%n//'"


@dataclass
class _File:
    path: bytes  # As a word.
    appends: bool
    read_at: int = 0
    read: bytes | None = None
    written_at: int = 0
    written: bytearray = field(default_factory=bytearray)


class ShellFiles(asyncssh.SFTPServer):
    """Every call that the base class would make on this machine is replaced."""

    def __init__(self, open_session: OpenSession, channel: Any) -> None:
        super().__init__(channel)
        self._shell = RemoteShell(open_session)
        self._run = self._shell.run

    def format_user(self, uid: int | None) -> str:
        return str(uid)

    def format_group(self, gid: int | None) -> str:
        return str(gid)

    async def open(self, path: bytes, pflags: int, attrs: SFTPAttrs) -> _File:
        name, writes = word(path), pflags & asyncssh.FXF_WRITE
        if not writes:
            steps = [b"head -c 1 %b >/dev/null" % name]
        else:
            mask = 0o022 | ~(0o666 if attrs.permissions is None else attrs.permissions | 0o200) & 0o777
            steps = [
                *[b"stat %b >/dev/null" % name] * (not pflags & asyncssh.FXF_CREAT),
                *[_absent(name)] * bool(pflags & asyncssh.FXF_EXCL),
                b"new=; { [ -e %b ] || new=1; }" % name,
                b"dd if=/dev/null of=%b status=none%b"
                % (name, b"" if pflags & asyncssh.FXF_TRUNC else b" conv=notrunc"),
                b'{ [ -z "$new" ] || chmod %o %b; }' % (0o777 & ~mask, name),
            ]
        await self._run(b" && ".join(steps))
        return _File(name, bool(pflags & asyncssh.FXF_APPEND))

    async def read(self, file_obj: Any, offset: int, size: int) -> bytes:
        file: _File = file_obj
        await self._flush(file)
        had = file.read or b""
        is_the_end = file.read is not None and len(had) < _BLOCK_BYTES
        if offset < file.read_at or not (is_the_end or offset + size <= file.read_at + len(had)):
            script = b"dd if=%b bs=%d count=1 skip=%d iflag=skip_bytes,fullblock status=none"
            file.read_at, file.read = offset, await self._run(script % (file.path, _BLOCK_BYTES, offset))
        return (file.read or b"")[offset - file.read_at :][:size]

    async def write(self, file_obj: Any, offset: int, data: bytes) -> int:
        file: _File = file_obj
        if offset != file.written_at + len(file.written) or len(file.written) >= _BLOCK_BYTES:
            await self._flush(file)
            file.written_at = offset
        file.written += data
        return len(data)

    async def close(self, file_obj: Any) -> None:
        await self._flush(file_obj)

    async def fsync(self, file_obj: Any) -> None:
        await self._flush(file_obj)

    async def stat(self, path: bytes) -> SFTPAttrs:
        return await self._stat(b"-L " + word(path))

    async def lstat(self, path: bytes) -> SFTPAttrs:
        return await self._stat(word(path))

    async def fstat(self, file_obj: Any) -> SFTPAttrs:
        await self._flush(file_obj)
        return await self._stat(b"-L " + file_obj.path)

    async def scandir(self, path: bytes) -> AsyncIterator["SFTPName[bytes]"]:
        script = b"cd %b && %b . .. && find . -mindepth 1 -maxdepth 1 -exec %b {} +" % (
            word(path),
            _STAT,
            _STAT,
        )
        for line in (await self._run(script)).split(b"//\n")[:-1]:
            yield SFTPName(line.rpartition(b"/")[2], attrs=_attrs(line))

    async def setstat(self, path: bytes, attrs: SFTPAttrs) -> None:
        await self._set(word(path), attrs)

    async def lsetstat(self, path: bytes, attrs: SFTPAttrs) -> None:
        if not stat.S_ISLNK((await self.lstat(path)).permissions or 0):
            await self._set(word(path), attrs)

    async def fsetstat(self, file_obj: Any, attrs: SFTPAttrs) -> None:
        await self._flush(file_obj)
        await self._set(file_obj.path, attrs)

    async def remove(self, path: bytes) -> None:
        await self._run(b"stat %b >/dev/null && rm -f %b" % (word(path), word(path)))

    async def mkdir(self, path: bytes, attrs: SFTPAttrs) -> None:
        mode = 0o777 if attrs.permissions is None else attrs.permissions
        await self._run(b"mkdir -m %o %b" % (mode & 0o755, word(path)))

    async def rmdir(self, path: bytes) -> None:
        await self._run(b"rmdir " + word(path))

    async def realpath(self, path: bytes) -> bytes:
        """Of one that does not exist too, which scp asks before it makes a folder."""
        folder, name = posixpath.split(path.rstrip(b"/"))
        script = b"readlink -f %b 2>/dev/null || { cd %b && printf '%%s/%%s\\n' \"$(pwd -P)\" %b; }"
        return (await self._run(script % (word(path), word(folder), quote(name))))[:-1]

    async def rename(self, oldpath: bytes, newpath: bytes) -> None:
        await self._run(b"%b && mv %b %b" % (_absent(word(newpath)), word(oldpath), word(newpath)))

    async def posix_rename(self, oldpath: bytes, newpath: bytes) -> None:
        await self._run(b"mv -fT %b %b" % (word(oldpath), word(newpath)))

    async def readlink(self, path: bytes) -> bytes:
        return (await self._run(b"readlink " + word(path)))[:-1]

    async def symlink(self, oldpath: bytes, newpath: bytes) -> None:
        await self._run(b"ln -sT -- %b %b" % (quote(oldpath), word(newpath)))

    async def link(self, oldpath: bytes, newpath: bytes) -> None:
        await self._run(b"ln -T %b %b" % (word(oldpath), word(newpath)))

    def statvfs(self, path: bytes) -> NoReturn:
        raise NotImplementedError

    def fstatvfs(self, file_obj: object) -> NoReturn:
        raise NotImplementedError

    async def exit(self) -> None:
        self.channel.exit(0)  # Or scp takes a whole copy for a failed one.
        await self._shell.close()

    async def _flush(self, file: _File) -> None:
        if file.written:
            data, file.written, file.read = bytes(file.written), bytearray(), None
            write = b"dd of=%b bs=1048576 seek=%d oflag=seek_bytes conv=notrunc status=none"
            await self._run(
                b"cat >>" + file.path if file.appends else write % (file.path, file.written_at), data
            )
            file.written_at += len(data)

    async def _stat(self, words: bytes) -> SFTPAttrs:
        return _attrs(await self._run(b"%b %b" % (_STAT, words)))

    async def _set(self, name: bytes, attrs: SFTPAttrs) -> None:
        steps = [b"stat -L %b >/dev/null" % name]
        if attrs.size is not None:
            steps.append(b"truncate -s %d %b" % (attrs.size, name))
        if attrs.uid is not None and attrs.gid is not None:
            steps.append(b"chown %d:%d %b" % (attrs.uid, attrs.gid, name))
        if attrs.permissions is not None:
            steps.append(b"chmod %o %b" % (stat.S_IMODE(attrs.permissions), name))
        if attrs.mtime is not None:
            steps.append(b"touch -c -d @%d %b" % (attrs.mtime, name))
        await self._run(b" && ".join(steps))


def _absent(name: bytes) -> bytes:
    return b"{ [ ! -e %b ] || { echo '%b' >&2; false; }; }" % (name, os.strerror(errno.EEXIST).encode())


def _attrs(line: bytes) -> SFTPAttrs:
    try:
        mode, *numbers = line.partition(b"/")[0].split()
        permissions, (size, uid, gid, atime, mtime, links) = (
            int(mode, 16),
            (max(0, int(each)) for each in numbers),
        )
    except ValueError:
        raise OSError(errno.EIO, "the job's stat gave an answer that makes no sense") from None
    kind = {stat.S_IFDIR: asyncssh.FILEXFER_TYPE_DIRECTORY, stat.S_IFLNK: asyncssh.FILEXFER_TYPE_SYMLINK}
    return SFTPAttrs(
        kind.get(stat.S_IFMT(permissions), asyncssh.FILEXFER_TYPE_REGULAR),
        size=size,
        uid=uid,
        gid=gid,
        permissions=permissions,
        atime=atime,
        mtime=mtime,
        nlink=links,
    )
