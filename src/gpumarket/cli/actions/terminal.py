"""This terminal in raw mode, in which every key goes to the job, Ctrl-C too."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

if sys.platform == "win32":
    import ctypes
    import msvcrt
    import shutil

    _KEYS_AS_SEQUENCES, _DRAWS_SEQUENCES, _UTF_8 = 0x200, 0x1 | 0x4, 65001
    _LOOK_EVERY_S = 0.25

    @contextmanager
    def raw_terminal(on_resize: Callable[[], object]) -> Iterator[None]:
        def watch_size() -> None:
            size = shutil.get_terminal_size()
            while not is_over.wait(_LOOK_EVERY_S):
                if size != (size := shutil.get_terminal_size()):
                    on_resize()

        kernel, is_over, saved = ctypes.windll.kernel32, threading.Event(), []
        for descriptor, wanted in ((0, _KEYS_AS_SEQUENCES), (1, _DRAWS_SEQUENCES)):
            handle, mode = ctypes.c_void_p(msvcrt.get_osfhandle(descriptor)), ctypes.c_ulong()
            if kernel.GetConsoleMode(handle, ctypes.byref(mode)):
                saved.append((handle, mode))
                # The output keeps its other modes. The input loses all, such as echo and line editing.
                kernel.SetConsoleMode(handle, wanted | (mode.value if descriptor else 0))
        code_page = kernel.GetConsoleCP()
        kernel.SetConsoleCP(_UTF_8)
        threading.Thread(target=watch_size, daemon=True).start()
        try:
            yield
        finally:
            is_over.set()
            kernel.SetConsoleCP(code_page)
            for handle, mode in saved:
                kernel.SetConsoleMode(handle, mode)

else:

    @contextmanager
    def raw_terminal(on_resize: Callable[[], object]) -> Iterator[None]:
        import termios
        import tty

        # In a thread, since the signal may come while this one is sending.
        signal.signal(signal.SIGWINCH, lambda *_: threading.Thread(target=on_resize, daemon=True).start())
        saved = termios.tcgetattr(0) if sys.stdin.isatty() else None
        if saved:
            tty.setraw(0, termios.TCSANOW)
        try:
            yield
        finally:
            if saved:
                termios.tcsetattr(0, termios.TCSADRAIN, saved)
