import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import shardfmt
from shardfmt.write.gc import collect
from tests.storage.remote.data import PER_SHARD, write


def numbers(url):
    return shardfmt.open(url).column("id").tolist()


def before_the_commit(proxy, work):
    """Run `work` when the next PUT of an index reaches the proxy, before the store sees it."""
    left = [work]

    def fault(method, path):
        if method == "PUT" and path.endswith("/index.msgpack") and left:
            left.pop()()

    proxy.fault = fault


def test_a_url_gets_the_same_files_as_a_folder(s3, url, tmp_path):
    local = {path.name: path.read_bytes() for path in write(tmp_path / "data", 3).glob("[!.]*")}
    assert {path.rpartition("/")[2]: s3.cat(path) for path in s3.ls(write(url, 3))} == local
    assert not list((tmp_path / "cache").glob("stages*/*"))


@pytest.mark.parametrize("scheme", ["s3", "memory", "file"])
def test_the_modes_mean_what_they_do_in_a_folder(url, tmp_path, scheme):
    url = f"file://{tmp_path}/data" if scheme == "file" else url.replace("s3", scheme, 1)
    write(url, 1)
    with pytest.raises(shardfmt.ExistsError):
        write(url, 1)
    assert numbers(write(url, 1, PER_SHARD, mode="append")) == list(range(2 * PER_SHARD))
    assert numbers(write(url, 1, 5, mode="overwrite")) == list(range(5, 5 + PER_SHARD))


def test_the_next_shard_is_filled_while_one_is_uploaded(url, proxy):
    arrived, go_on = threading.Event(), threading.Event()
    proxy.fault = lambda method, path: method == "PUT" and (arrived.set() or go_on.wait(30)) and None
    with shardfmt.Writer(url, shard_size=160) as writer:
        writer.write_batch({"id": list(range(15))})
        assert arrived.wait(30)
        writer.write({"id": 15})
        assert not [request for request in proxy.requests if request.method == "PUT"]
        go_on.set()
    assert numbers(url) == list(range(16))


def test_an_append_that_is_overtaken_builds_on_the_new_index(url, proxy):
    def append(name):
        with shardfmt.Writer(url, {"y": "label"}, mode="append") as writer:
            writer.write({"y": name})

    append("cat")
    before_the_commit(proxy, lambda: append("dog"))
    append("eel")
    dataset = shardfmt.open(url)
    assert [dataset.classes("y")[label] for label in dataset.column("y")] == ["cat", "dog", "eel"]


@pytest.mark.parametrize(("mode", "error"), [("create", shardfmt.ExistsError), ("overwrite", shardfmt.ConflictError)])
def test_a_writer_that_is_overtaken_replaces_nothing(url, proxy, mode, error):
    if mode == "overwrite":
        write(url, 1, 9000)
    before_the_commit(proxy, lambda: write(url, 1, mode=mode))
    with pytest.raises(error):
        write(url, 1, 1000, mode=mode)
    assert numbers(url) == list(range(PER_SHARD))


def test_racing_appends_all_land(s3, url):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: write(url, 1, n * PER_SHARD, mode="append"), range(4)))
    assert sorted(numbers(url)) == list(range(4 * PER_SHARD))
    assert s3.cat(f"{url}/index.backup.msgpack") == s3.cat(f"{url}/index.msgpack")


def test_a_commit_whose_reply_is_lost_adds_nothing_twice(url, proxy):
    for number, mode in enumerate(["create", "append"]):
        proxy.fail("lose reply", "PUT", "/index.msgpack")
        write(url, 1, number * PER_SHARD, mode=mode)
    assert numbers(url) == list(range(2 * PER_SHARD))


def test_a_writer_knows_its_own_commit_after_another_has_followed_it(url, proxy):
    def fault(method, path):
        if any(request[:2] == ("PUT", f"/{url[5:]}/index.msgpack") for request in proxy.requests):
            proxy.reset()
            write(url, 1, 2 * PER_SHARD, mode="append")
        elif method == "PUT" and path.endswith("/index.msgpack"):
            return "lose reply"
        return None

    write(url, 1)
    proxy.reset()
    proxy.fault = fault
    assert numbers(write(url, 1, PER_SHARD, mode="append")) == list(range(3 * PER_SHARD))


def test_two_appends_of_the_same_records_both_count(url, proxy):
    before_the_commit(proxy, lambda: write(url, 1, mode="append"))
    assert numbers(write(url, 1, mode="append")) == list(range(PER_SHARD)) * 2


def test_a_store_without_conditional_put_takes_one_writer(url, proxy):
    proxy.fail((501, "NotImplemented"), "PUT", "/index.msgpack")
    assert numbers(write(url, 1)) == list(range(PER_SHARD))


@pytest.mark.parametrize("answer", ["501", "ignores it", "501 for the index alone"])
def test_a_store_without_conditional_put_is_changed_by_a_single_writer_alone(url, proxy, monkeypatch, tmp_path, answer):
    def without_conditions(method, path, body, headers):
        plain = {name: value for name, value in headers.items() if name.lower() not in ("if-match", "if-none-match")}
        if method != "PUT" or plain == headers or (answer.endswith("alone") and "index" not in path):
            return proxy.forward(method, path, body, headers)
        if answer == "ignores it":
            return proxy.forward(method, path, body, plain)
        return 501, [], b"<Error><Code>NotImplemented</Code></Error>"

    monkeypatch.setattr(proxy, "answer", without_conditions)
    more = shardfmt.open(write(tmp_path / "more", 1))
    write(url, 1)
    receipts = [shardfmt.pack(more, url, part=(0, 1), append=True) for _ in range(2)]
    changes = [
        lambda **options: write(url, 1, mode="overwrite", **options),
        lambda **options: write(url, 1, mode="append", **options),
        lambda **options: shardfmt.pack(more, url, append=True, shuffle=True, **options),
        lambda **options: shardfmt.merge([tmp_path / "more"], url, append=True, **options),
        lambda **options: shardfmt.commit(url, receipts, mode="append", **options),
    ]
    for count, change in enumerate(changes):
        with pytest.raises(shardfmt.UsageError, match=r"no conditional write.*pass single_writer=True"):
            change()
        assert len(shardfmt.open(url)) == max(1, count) * PER_SHARD
        change(single_writer=True)
    assert sorted(numbers(url)) == sorted(list(range(PER_SHARD)) * 5)


def test_a_failed_upload_commits_nothing_and_the_job_resumes(url, proxy):
    puts = []
    proxy.fault = lambda method, path: (403, "AccessDenied") if method == "PUT" and is_third(path) else None

    def is_third(path):
        puts.append(path)
        return len(puts) == 3

    def run(resume):
        with shardfmt.Writer(url, shard_size=160, job="count", resume=resume) as writer:
            writer.write_batch({"id": list(range(done := writer.records, 60))})
        return done

    with pytest.raises(shardfmt.ForbiddenError, match=url):
        run(resume=False)
    with pytest.raises(shardfmt.NotFoundError, match="there are shards, but no index"):
        shardfmt.open(url)
    assert run(resume=True) >= 10
    assert numbers(url) == list(range(60))


def test_gc_spares_new_shards_and_a_writer_that_lost_one_commits_nothing(url):
    write(url, 1)
    writer = shardfmt.Writer(url, shard_size=160, mode="overwrite")
    writer.write_batch({"id": list(range(11))})
    assert len(writer._draft.files.list_shards()) == 2
    assert collect(url).shards == 0
    assert collect(url, older_than=0).shards == 1
    with pytest.raises(shardfmt.ConflictError, match="deleted before"):
        writer.close()
    assert numbers(url) == list(range(PER_SHARD))
