"""Where parsed columns wait for later passes, so that text is parsed only once."""

import os
import tempfile
import threading
import weakref
from typing import IO, NamedTuple, TypeAlias

import pyarrow as pa

from linmod.errors import DataError


class OnDisk(NamedTuple):
    """Where an array lies in the temporary file."""

    start: int
    size: int
    type: pa.DataType


Chunk: TypeAlias = pa.Array | OnDisk


class Spool:
    """Arrays stay in memory up to an allowance, and beyond it go to a temporary file as Arrow streams.

    The file has no name, so no one else can open it, and the system removes it even if the process is killed.
    """

    def __init__(self, allowance: int) -> None:
        self._allowance = allowance
        self._file: IO[bytes] | None = None
        self._owner, self._end = os.getpid(), 0
        self._lock = threading.Lock()

    @property
    def is_inherited(self) -> bool:
        """After a fork, two processes would write to the same place in one file."""
        return self._owner != os.getpid()

    def put(self, array: pa.Array) -> Chunk:
        with self._lock:
            if array.nbytes <= self._allowance:
                self._allowance -= array.nbytes
                return array
            batch, sink = pa.record_batch([array], names=["values"]), pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, batch.schema) as writer:
                writer.write_batch(batch)
            try:
                if self._file is None:
                    self._file = tempfile.TemporaryFile(prefix="linmod-", suffix=".arrow")  # noqa: SIM115
                    weakref.finalize(self, self._file.close)
                self._file.seek(self._end)
                size = self._file.write(sink.getvalue())
            except OSError as error:
                raise DataError(
                    f"The parsed columns cannot be kept in {tempfile.gettempdir()}: {error.strerror}. "
                    "Set TMPDIR to a folder with room, or convert the data to Parquet."
                ) from error
            self._end += size
            return OnDisk(self._end - size, size, array.type)

    def get(self, chunk: Chunk) -> pa.Array:
        if not isinstance(chunk, OnDisk):
            return chunk
        assert self._file is not None
        with self._lock:
            self._file.seek(chunk.start)
            data = self._file.read(chunk.size)
        return pa.ipc.open_stream(data).read_next_batch().column(0)
