"""What makes an acceptance the same one, or a new one."""

import json

from hango_eval.suite.acceptances import read_acceptances, write_acceptance


def test_only_another_date_or_other_tasks_make_another_acceptance(tmp_path):
    path = write_acceptance(tmp_path, ["b", "refunds/é"], "Refunds are gone", everything=False)
    written, [first] = json.loads(path.read_text(encoding="utf-8")), read_acceptances(tmp_path)
    assert (first.reason, first.tasks, first.all) == ("Refunds are gone", ["b", "refunds/é"], False)

    def is_the_same(**changes):
        path.write_text(json.dumps(written | changes), encoding="utf-8-sig")
        return read_acceptances(tmp_path)[0].id == first.id

    assert is_the_same(reason="Refunds have gone", tasks=["refunds/e\u0301", "b"])
    assert is_the_same(created_at=written["created_at"].replace("Z", "+00:00").replace("T", " "))
    assert not is_the_same(tasks=["b"])
    assert not is_the_same(all=True)
    assert write_acceptance(tmp_path, first.tasks, first.reason, everything=False) != path
