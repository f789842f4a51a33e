import ast
import gc
import time
from concurrent.futures import ThreadPoolExecutor

from k210_host.bundle.settings import firmware_files
from k210_host.link.board_code import compact


def test_only_what_a_board_needs_is_left_and_lines_keep_their_numbers():
    source = '''"""A module."""
import json
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any
def f(a: "Any", b: int = 2) -> "tuple | None":  # why
    """Only a docstring."""
def g() -> str:
    return "# 苹果    stays"  # goes
'''
    assert compact(source).split("\n") == [
        *["", "import ujson as json", "", "", ""],
        *["def f(a, b = 2):", " pass", "def g():", ' return "# 苹果    stays"', ""],
    ]


def test_several_boards_can_be_prepared_at_once():
    def let_another_thread_run(*_):
        time.sleep(1e-5)

    def prepared(depth):
        return prepared(depth - 1) if depth else compact.__wrapped__(source)

    source = firmware_files()["k210_loop.py"].decode()
    gc.callbacks.append(let_another_thread_run)
    try:
        with ThreadPoolExecutor(3) as pool:
            assert set(pool.map(prepared, range(6))) == {compact(source)}
    finally:
        gc.callbacks.remove(let_another_thread_run)


def test_every_call_in_the_firmware_stays_on_its_line():
    def calls(source):
        return [(node.lineno, ast.dump(node)) for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)]

    for source in firmware_files().values():
        assert sorted(calls(compact(source.decode()))) == sorted(calls(source))
