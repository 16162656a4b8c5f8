"""Random operations give the same results as a plain dict."""

import operator
import random

import pytest
from langgraph.store.base import GetOp, ListNamespacesOp, MatchCondition, PutOp, SearchOp

from tests.support.fakes import WordEmbeddings

LABELS = ["memories", "a", "ab", "b"]
SCALARS = [0, 1, 1.0, 2.5, "1", "b", True, False, None]
OPERATORS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def typed(scalar):
    return ("number" if type(scalar) in (int, float) else type(scalar).__name__), scalar


def passes(value, name, operand):
    if "x" not in value:
        return name == "$ne"
    (kind, field), (wanted_kind, wanted) = typed(value["x"]), typed(operand)
    if name in OPERATORS:
        return kind == wanted_kind and kind in ("number", "str") and OPERATORS[name](field, wanted)
    return ((kind, field) == (wanted_kind, wanted)) == (name == "$eq")


def random_op(rng):
    namespace = tuple(rng.choices(LABELS, k=rng.randint(1, 2)))
    key, prefix = rng.choice("klm"), namespace[: rng.randint(0, 2)]
    value = {"content": rng.choice(["tea", "green tea", "cats"]), "x": rng.choice(SCALARS)}
    condition = {"x": {rng.choice(["$eq", "$ne", *OPERATORS]): rng.choice(SCALARS)}}
    path = tuple(rng.choices([*LABELS, "*"], k=rng.randint(1, 2)))
    return rng.choice(
        [
            PutOp(namespace, key, value),
            PutOp(namespace, key, value, index=rng.choice([None, False])),
            PutOp(namespace, key, {"content": "no x"}),
            PutOp(namespace, key, None),
            GetOp(namespace, key),
            SearchOp(prefix, rng.choice([None, condition]), rng.randint(0, 6), rng.randint(0, 3)),
            SearchOp(prefix, rng.choice([None, condition]), 100, query="tea"),
            ListNamespacesOp(
                (MatchCondition(rng.choice(["prefix", "suffix"]), path),), rng.choice([None, 1])
            ),
        ]
    )


def expected(model, op):
    """`model` maps a place to its last put, oldest first."""
    if isinstance(op, GetOp):
        return model[op[:2]].value if op[:2] in model else None
    if isinstance(op, SearchOp):
        tests = (op.filter or {}).get("x", {}).items()
        found = [
            (*place, put.value)
            for place, put in reversed(model.items())
            if place[0][: len(op.namespace_prefix)] == op.namespace_prefix
            and all(passes(put.value, *test) for test in tests)
            and not (op.query and put.index is False)
        ]
        return sorted(found, key=repr) if op.query else found[op.offset : op.offset + op.limit]
    if isinstance(op, ListNamespacesOp):
        [(side, path)] = op.match_conditions
        step = 1 if side == "prefix" else -1
        return sorted(
            {
                name[: op.max_depth]
                for name, _ in model
                if len(name) >= len(path)
                and all(p in ("*", n) for p, n in zip(path[::step], name[::step], strict=False))
            }
        )
    return None


def observed(op, result):
    if isinstance(op, SearchOp):
        found = [(item.namespace, item.key, item.value) for item in result]
        return sorted(found, key=repr) if op.query else found
    return result.value if isinstance(op, GetOp) and result else result


@pytest.mark.parametrize("seed", range(3))
def test_the_store_behaves_as_a_dict(open_at, seed):
    store, model, rng = open_at(embeddings=WordEmbeddings()), {}, random.Random(seed)
    for _ in range(100):
        ops = [random_op(rng) for _ in range(rng.randint(1, 4))]
        for op, result in zip(ops, store.batch(ops), strict=True):
            assert repr(observed(op, result)) == repr(expected(model, op)), op
        for op in ops:
            if isinstance(op, PutOp):
                model.pop(op[:2], None)
                if op.value is not None:
                    model[op[:2]] = op
    assert store.flush(60)
    assert store.status().errors == 0
