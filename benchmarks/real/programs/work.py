"""Two threads in an extension module, and in the assembly of OpenSSL and libffi."""

import ctypes
import hashlib
import importlib
import json
import re
import sqlite3
import sys
import threading
import time
import zlib

libc = ctypes.CDLL(None)
compare = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(lambda a, b: a - b)


def busy(seed: int) -> None:
    text = json.dumps({str(n * seed): n / 7 for n in range(500)})
    data = zlib.compress(" ".join(sorted(re.findall(r"\d+", text))).encode())
    for name in ("sha1", "sha256", "sha512", "sha3_256", "md5"):
        hashlib.new(name, data * 8).digest()
    libc.qsort((ctypes.c_int * 50)(), 50, 4, compare)
    sqlite3.connect(":memory:").execute("select count(*) from json_each(?)", [text]).fetchall()


def run() -> None:
    while time.process_time() < float(sys.argv[1]):
        importlib.import_module("extension").call(busy)


threading.Thread(target=run).start()
run()
