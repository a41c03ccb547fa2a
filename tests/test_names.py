import ast
from collections import Counter
from pathlib import Path

import lorakiln


def test_no_public_class_name_means_two_things():
    modules = (ast.parse(p.read_bytes()) for p in Path(lorakiln.__file__).parent.rglob("*.py"))
    names = Counter(n.name for m in modules for n in m.body if isinstance(n, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1 and name[0] != "_"] == []
