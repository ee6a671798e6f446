"""Every call that an error message recommends is run, and gives the right answer.

The tables are in `advice/`. A scan of the package's source finds any message that they lack.
"""

import ast
import re
from pathlib import Path

import jax
import numpy as np
import pytest

import ragged
from ragged import Ragged
from ragged._kernels.cpu import loader

from .advice import ADVICE
from .advice.entry import ROWS, SUMS, quotes, unquoted

pytestmark = pytest.mark.usefixtures("unchecked_types")

# Strings that look like advice and have no entry: a part of each, and the reason.
EXEMPT = {
    "A result needs like=": "For the author of a kernel.",
    "so a result needs type=": "For the author of a kernel.",
    "ragged-jax[": "A package to install.",
    "With axis=None, the capacity": "Part of a cause.",
    "the shape of operand[indices]": "Part of a cause.",
    "use backend='auto'": "See test_advice_for_missing_kernels.",
    "Set RAGGED_BACKEND=portable": "tests/kernels/test_backends.py runs it in a new process.",
    "RAGGED_CUDA=1": "A way to install. tests/cuda/test_backend.py reads it.",
    "pass local=True": "tests/feed/distributed_worker.py runs it in two processes.",
}
# These files hold formats or lists of names, and no message.
NO_MESSAGES = {"_core/repr.py", "_kernels/harmless.py", "_kernels/handler_call.py", "_old_paths.py"}

FIELD = "§"  # Stands for a formatted field, as in "capacity={total}".
# A name such as `take_rows` is no English word, so it is a call even without `r.` before it.
FUNCTIONS = {
    name
    for owner in (ragged, ragged.ops, ragged.Bucketed, Ragged)
    for name in dir(owner)
    if "_" in name[1:] and name[0] != "_" and callable(getattr(owner, name, None))
}
CALL_START = re.compile(
    rf"[\w§]*\.[a-z]\w*(?:\.\w+)*"  # r.sum, jax.lax.pcast, .astype
    rf"|[\w§]+(?=[(\[])"  # abs(r), r[rows]
    rf"|[\w§]+=(?:[\w§'-]*)"  # fill=, nulls='empty'
    rf"|\b(?:{'|'.join(FUNCTIONS)})\b"
)


@pytest.fixture(autouse=True, scope="module")
def _compile_quickly():
    # Even in the sweep. The tables compile hundreds of small programs, and test none for speed.
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


@pytest.fixture(autouse=True)
def _with_32_bits():
    with jax.enable_x64(False):  # With 64, some of the bad calls are good.
        yield


def plain(x):
    """Nested Python lists, in a dict for a record."""
    if isinstance(x, Ragged):
        return (
            {k: x[k].to_list() for k in x.values}
            if isinstance(x.values, dict)
            else plain(x.to_list())
        )
    return [plain(item) for item in x] if isinstance(x, list) else np.asarray(x).tolist()


def follow(advice):
    assert advice.fixes
    for code, answer in advice.fixes.items():
        assert quotes(code), f"{code} quotes nothing from the message."
        for quote in quotes(code):
            assert quote in advice.message
        assert plain(advice.run(code)) == answer, code


@pytest.mark.parametrize("advice", ADVICE, ids=repr)
@pytest.mark.slow
def test_advice_gives_the_right_answer(advice):
    follow(advice)


@pytest.mark.parametrize("advice", ADVICE, ids=repr)
@pytest.mark.sweep
def test_advice_gives_the_right_answer_on_the_portable_backend(advice):
    with ragged.options(backend="portable"):
        follow(advice)


def test_advice_for_missing_kernels(monkeypatch):
    monkeypatch.setattr(loader, "_register_all", lambda: "they are missing")
    monkeypatch.setattr(loader, "_warned", False)

    def sums(backend):
        with ragged.options(backend=backend):
            return jax.jit(lambda r: r.sum())(Ragged.from_rows(ROWS)).tolist()

    with pytest.raises(RuntimeError, match="use backend='auto' or 'portable'"):
        loader.is_in_use("native")
    with pytest.warns(RuntimeWarning, match="slower portable"):
        assert not loader.is_in_use("auto")
    assert sums("auto") == sums("portable") == SUMS


def strings(node):
    """The strings in some code, apart from docstrings and annotations."""
    if isinstance(node, ast.JoinedStr):
        yield "".join(x.value if isinstance(x, ast.Constant) else FIELD for x in node.values)
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield re.sub(r"\{\w+\}", FIELD, node.value)
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        skipped = getattr(node, "annotation", None), getattr(node, "returns", None)
        for child in ast.iter_child_nodes(node):
            if child not in skipped:
                yield from strings(child)


def recommended_calls(text):
    """Each call in the advice, which follows the cause, with all its arguments."""
    cause, newline, advice = text.partition("\n")
    if not newline:
        advice = re.split(r"(?<=\.) (?=[A-Z])", cause, maxsplit=1)[-1]
    end = 0
    is_prose = re.search(r"[a-z] [\w§]", text)  # Not a name alone, such as "r[i, j]".
    while is_prose and (found := CALL_START.search(advice, end)):
        end, depth = found.end(), 0
        while end < len(advice) and (depth or re.match(r"[(\[]|\.\w", advice[end:])):
            if not depth and advice[end] == ".":
                end += len(re.match(r"\.\w+", advice[end:])[0])
                continue
            depth += (advice[end] in "([") - (advice[end] in ")]")
            end += 1
        yield advice[found.start() : end]


def pattern(text):
    """Matches the text with anything in its fields, and where it leaves a value to the user."""
    parts = re.split(rf"{FIELD}|method\(\.\.\.\)|(?<==)\.\.\.|(?<=\[)\.\.\.(?=\])", text)
    boundary = r"\b" if text[0].isalpha() else ""  # jnp.stack is not np.stack.
    return re.compile(boundary + ".*".join(map(re.escape, parts)), re.DOTALL)


def calls_not_run(text, table):
    """The calls in a message that no entry for that message makes."""
    if not (calls := list(recommended_calls(text))):
        return []
    entries = [x for x in table if pattern(text.strip(FIELD)).search(x.message)]
    code = [unquoted(fix) for x in entries for fix in x.fixes]
    return [call for call in calls if not any(map(pattern(call).search, code))]


def test_every_recommended_call_has_an_entry():
    package = Path(ragged.__file__).parent
    texts = {
        (name, text)
        for path in package.rglob("*.py")
        if (name := path.relative_to(package).as_posix()) not in NO_MESSAGES
        for text in strings(ast.parse(path.read_text()))
    }
    assert not [part for part in EXEMPT if not any(part in text for _, text in texts)]
    missing = [
        f"{name}: {calls} in {text!r}"
        for name, text in sorted(texts)
        if not any(part in text for part in EXEMPT) and (calls := calls_not_run(text, ADVICE))
    ]
    assert not missing, "Add these to tests/contract/advice/:\n" + "\n".join(missing)


@pytest.mark.parametrize(
    ("source", "calls"),
    [
        (
            'raise E("r.f failed.\\nUse r.g(h(x), 1)[0].i, or jax.vmap.")',
            ["r.g(h(x), 1)[0].i", "jax.vmap"],
        ),
        ('checks.fail_if(bad, E, "Too small.\\nPass size={n} or fill=.")', ["size=§", "fill="]),
        ('warnings.warn(f"{x} is odd. Call take_rows or {x}.sum().")', ["take_rows", "§.sum()"]),
        ('advice = "Use r[..., None]."', ["r[..., None]"]),
        ('raise E("axis=2 is out of range. Pass a smaller one.")', []),
        ('def f(x: A["a b=2"]):\n  "Use r.sum()."', []),
    ],
)
def test_the_scan_notices_new_advice(source, calls):
    assert [x for text in strings(ast.parse(source)) for x in calls_not_run(text, [])] == calls


def test_the_scan_notices_a_call_that_an_entry_leaves_out():
    (advice,) = (x for x in ADVICE if x.bad == "ragged.unstack(r)")
    assert calls_not_run("For the rows of a single Ragged, use list(r).", [advice]) == []
    # The same call in another message is other advice.
    assert calls_not_run("For the columns, use list(r).", [advice]) == ["list(r)"]
    assert calls_not_run("as ragged.stack or jax.vmap returns", [advice]) == [
        "ragged.stack",
        "jax.vmap",
    ]
