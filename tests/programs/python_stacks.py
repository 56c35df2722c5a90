"""Threads in every kind of Python frame. Once all are still, faulthandler lists them on stderr.

Then the main thread aborts, or with the argument `wait` prints a line and sleeps. With `fork`, a
child does all that. It needs only modules that are built into every interpreter.
"""

import _thread
import faulthandler
import os
import sys
import time

parked = []


def park():
    lock = _thread.allocate_lock()
    lock.acquire()
    parked.append(lock), lock.acquire()  # on one line, so it is there once it is counted


def first_twin():
    park()


def second_twin():
    park()


def generator():
    yield 1
    yield from inner_generator()


def inner_generator():
    yield park()


def in_generator():
    for _ in generator():
        pass


async def inner_coroutine():
    park()


async def coroutine():
    await inner_coroutine()


def in_coroutine():
    coroutine().send(None)


def key(item):
    return park()


def in_callback():
    sorted(
        [1, 2],
        key=key,
    )


def caller(name, callee):
    """Such a name in a `def` would need the module unicodedata."""

    def function():
        callee()

    function.__code__ = function.__code__.replace(co_name=name)
    return function


in_wide_names = caller("\U00020000", caller("函数", caller("café", park)))


def recurse(depth):
    return recurse(depth - 1) if depth else park()


def in_recursion():
    recurse(60)


def in_handler():
    try:
        raise ValueError
    except ValueError:
        [park() for _ in "1"]


class Name(str):
    pass


def in_odd_code():
    source = "def far():\n" + "\n" * 5000 + "    while park():\n        pass\nfar()"
    code = compile(source, "\x1b[31m\udcffé.py", "exec")
    exec(code.replace(co_name=Name("renamed")), {"park": park})


def last_words(waits):
    faulthandler.dump_traceback(), (os.write(1, b"\n"), time.sleep(600)) if waits else os.abort()


def main():
    if "fork" in sys.argv and (child := os.fork()):
        os.waitpid(child, 0)
        os.kill(os.getpid(), 9)
    work = [first_twin, second_twin, in_generator, in_coroutine, in_callback, in_recursion]
    work += [in_wide_names, in_handler, in_odd_code]
    for function in work:
        _thread.start_new_thread(function, ())
    while len(parked) < len(work):
        time.sleep(0.01)
    last_words("wait" in sys.argv)


main()
