"""A user may be allowed to read files, but not to list their bucket. S3 then answers 403 for what is missing."""

import pytest

import shardfmt


@pytest.fixture
def inputs(url, s3, proxy, monkeypatch):
    s3.pipe({f"{url}/train-{n:05}-of-00003.csv": f"n\n{n}\n".encode() for n in range(3)})
    answer = proxy.answer

    def refusing(method, path, body, headers):
        status, *reply = answer(method, path, body, headers)
        is_refused = status == 404 or "list-type" in path
        return (403, [], b"<Error><Code>AccessDenied</Code></Error>") if is_refused else (status, *reply)

    monkeypatch.setattr(proxy, "answer", refusing)
    return url


@pytest.mark.parametrize("pattern", ["train-{00000..00002}-of-00003.csv", "train@3.csv"])
def test_a_pattern_that_spells_out_its_files_needs_no_listing(inputs, pattern, tmp_path):
    assert shardfmt.pack(f"{inputs}/{pattern}", tmp_path / "out").column("n").tolist() == [0, 1, 2]


@pytest.mark.parametrize(("pattern", "named"), [("train-0000{2,3}-of-00003.csv", "00003-of-"), ("*.csv", r"\*.csv")])
def test_what_cannot_be_found_without_a_listing_is_named(inputs, pattern, named, tmp_path):
    with pytest.raises(shardfmt.ForbiddenError, match=named):
        shardfmt.pack(f"{inputs}/{pattern}", tmp_path / "out")
